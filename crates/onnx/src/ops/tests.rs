use super::*;

fn names(files: &[&[Operator]], prefix: &str) -> String {
    let all = files.iter().copied().flatten().filter_map(|operator| operator.name.strip_prefix(prefix));
    let mut names: Vec<&str> = all.filter(|name| !name.contains('.')).collect();
    names.sort_by_key(|name| name.to_lowercase());
    names.join(", ")
}

/// `TEST_WRITE_DOCS=1` writes the table.
#[test]
fn the_docs_list_every_operator() {
    let mut table = String::from("| Kind | Default domain | `com.microsoft` |\n|---|---|---|\n");
    for (title, files) in GROUPS {
        table += &format!("| {title} | {} | {} |\n", names(files, ""), names(files, "com.microsoft."));
    }
    let path = "../../docs/onnx-operators.md";
    let page = std::fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once("<!-- operators -->\n").unwrap();
    let (_, after) = rest.split_once("<!-- end -->").unwrap();
    let current = format!("{before}<!-- operators -->\n\n{table}\n<!-- end -->{after}");
    if std::env::var_os("TEST_WRITE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(page == current, "{path} is out of date: run this test with TEST_WRITE_DOCS=1");
}

#[test]
fn each_name_is_one_operator() {
    let listed: usize = GROUPS.iter().flat_map(|(_, files)| files.iter()).map(|file| file.len()).sum();
    assert_eq!(BY_NAME.len(), listed + fused::OPERATORS.len() + heads::OPERATORS.len());
}
