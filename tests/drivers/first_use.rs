//! A GPU whose compiler gets a kernel wrong. Most faults here lie in a path that the caller's own small job never
//! takes.

use cltensor::{Activity, Attention, Complex, DType, Device, Order, Pool, Result, Rng, Tensor, Triangle};

use crate::drivers::harness::*;

struct Fault {
    /// What the error must name.
    op: &'static str,
    /// A command of sed.
    edit: &'static str,
    /// Uses the kernel, given a positive definite matrix of 4 x 4.
    call: fn(&Tensor) -> Result<Tensor>,
}

const RADIX_7: Fault = Fault {
    op: "fft",
    edit: "s/case 7: stage(7,/case 7: stage(5,/",
    call: |x| Ok(Complex { re: x.clone(), im: x.clone() }.fft(1)?.re),
};

/// No call needs a kernel that another fault of its group has spoilt.
const GROUPS: [&[Fault]; 4] = [
    &[
        Fault { op: "max_pool", edit: "s/at < job.splits . count/at < count/", call: |x| x.max_pool1d(Pool::new(2)) },
        Fault {
            op: "cholesky",
            edit: "s/pitch, a + k, pitch, k,/pitch, a + k, pitch, min(k, 9u),/",
            call: Tensor::cholesky,
        },
        Fault { op: "eliminate", edit: "s/j < k; j++) rest/j < min(k, 9u); j++) rest/", call: Tensor::det },
        Fault { op: "reflect", edit: "s/k + other < job.columns/& \\&\\& other < 9/", call: |x| Ok(x.qr()?.1) },
        Fault { op: "tridiagonalize", edit: "s/? n : below + share/? n : below/", call: Tensor::eigvalsh },
        Fault { op: "bidiagonalize", edit: "s/? k + 1 + share : n/? k + 1 : n/", call: |x| Ok(x.svd()?.1) },
        Fault {
            op: "gather",
            edit: "s/turn \\* items < end) TO/turn * items < min(end, 999UL)) TO/",
            call: |x| x.index_select(0, &Tensor::from_vec(vec![1i64], [1], x.device())?),
        },
        Fault { op: "softmax", edit: "/^#define SOFTMAX/,$s/(Count)16/(Count)15/", call: |x| x.softmax(1) },
        Fault { op: "cumsum", edit: "s/if (other == own_segment) before = all;//", call: |x| x.cumsum(1) },
        RADIX_7,
    ],
    &[
        Fault {
            op: "fft",
            edit: "s/line.to\\] = z.y/line.to] = -z.y/",
            call: |x| Ok(Tensor::from_vec(vec![1.0f32; 22], [22], x.device())?.rfft(0)?.re),
        },
        Fault { op: "max_pool", edit: "s/sum += CHOOSE/sum = CHOOSE/", call: |x| x.max_pool1d(Pool::new(2)) },
        Fault {
            op: "lstm",
            edit: "s/hidden_states.step & 1./hidden_states[0]/",
            call: |x| {
                let weight = x.reshape([16, 1])?.narrow(0, 0, 4)?;
                Ok(x.reshape([8, 2, 1])?.lstm([&weight, &weight], [None, None], None)?.0)
            },
        },
        Fault {
            op: "substitute",
            edit: "s/k < top; k++/k < min(top, 8u); k++/",
            call: |x| x.solve_triangular(x, Triangle::Lower),
        },
        Fault { op: "swap_rows", edit: "s/done < job.last; d/done < min(job.last, 9u); d/", call: |x| x.solve(x) },
        Fault {
            op: "diagonalize",
            edit: "s/if (done + i < steps)/if (done + i < min(steps, 9u))/",
            call: Tensor::eigvalsh,
        },
        Fault {
            op: "sort",
            edit: "s/keys.left. <= keys.right./keys[left] < keys[right]/",
            call: |x| Ok(Tensor::from_vec(vec![1.0f32; 3000], [3000], x.device())?.sort(0, Order::Ascending)?.1),
        },
        Fault { op: "nonzero", edit: "s/= start + found.rank./= found[rank]/", call: |x| x.gt(0)?.nonzero() },
        Fault {
            op: "scatter_add",
            edit: "s/^#define LIST_AT(column, j) /&2 * /",
            call: |x| {
                let mut sums = x.clone();
                sums.index_add_(0, &Tensor::from_vec(vec![1i64; 4], [4], x.device())?, x).map(|()| sums)
            },
        },
        Fault {
            op: "transpose",
            edit: "s/= staged.at . SIDE..at % SIDE./= staged[0][at % SIDE]/",
            call: |x| Ok(Tensor::from_vec(vec![1.0f32; 1 << 16], [256, 256], x.device())?.t().contiguous()),
        },
    ],
    &[
        Fault {
            op: "gated_delta_rule",
            edit: "s/first < job.positions; first += CHUNK/first < 1; first += CHUNK/",
            call: |x| {
                let heads = x.unsqueeze(0)?;
                let gates = x.narrow(0, 0, 1)?;
                Ok(heads.gated_delta_rule(&heads, &heads, &gates, &gates, None)?.0)
            },
        },
        Fault { op: "reduce", edit: "s/part < parts; part += sharing/part < 1; part++/", call: |x| (x * x).sum(1) },
        Fault {
            op: "sort",
            edit: "s/ && low_position > high_position//",
            call: |x| Ok(x.sort(1, Order::Ascending)?.1),
        },
        // Only the program for a panel that does not fit in local memory has this line.
        Fault {
            op: "reflect",
            edit: "s/const Stride pitch = job.places.0..column/& - 1/",
            call: |x| Ok(Tensor::from_vec(vec![1.0f32; 3 * 4000], [4000, 3], x.device())?.qr()?.1),
        },
    ],
    &[Fault {
        op: "merge",
        edit: "s/-2 . problem->normalized_z/-problem->normalized_z/",
        call: |x| Tensor::from_vec(vec![1.0f32; 33 * 33], [33, 33], x.device())?.eigvalsh(),
    }],
];

/// One size of work-group spares PoCL from compiling for each.
fn miscompiling(edits: &str) -> Child {
    Child::on_shim(&[("gpu", 1), ("kernel_limit", 64)]).editing(edits)
}

fn assert_refused(Fault { op, call, .. }: &Fault) {
    let elements = Vec::from_iter((0..16).map(|place| if place % 5 == 0 { 4.0f32 } else { 1.0 }));
    let matrix = Tensor::from_vec(elements, [4, 4], &Device::open("gpu").unwrap()).unwrap();
    let error = || call(&matrix).and_then(|result| result.eval()).expect_err(op);
    assert_mentions(error(), &[&format!("{op}: a kernel got"), "of its check wrong on opencl:1 (Shim GPU)"]);
    assert_mentions(error(), &[&format!("{op}: a kernel got")]);
}

#[test]
#[ignore = "builds a solver twice; .ci/drivers runs it"]
fn each_miscompiled_panel_in_local_memory_steps_down_to_global_memory() {
    in_child(
        || miscompiling("s/row < job.rows; row += ITEMS)$/row < min(job.rows, 9u); row += ITEMS)/"),
        || {
            let device = Device::open("gpu").unwrap();
            let elements = Vec::from_iter((0..144).map(|place| if place % 13 == 0 { 4.0f32 } else { 0.0 }));
            let factor = Tensor::from_slice(&elements, [12, 12], &device).unwrap().cholesky().unwrap();
            assert_eq!(factor.to_vec::<f32>().unwrap(), Vec::from_iter(elements.iter().map(|x| x.sqrt())));
        },
    );
}

#[test]
fn a_miscompiled_kernel_is_an_error_and_is_checked_only_once() {
    in_child(
        || miscompiling(RADIX_7.edit),
        || {
            assert_refused(&RADIX_7);
            let launches = get("enqueues");
            assert_refused(&RADIX_7);
            assert_eq!(get("enqueues"), launches);
        },
    );
}

#[test]
fn small_maps_run_one_by_one_if_their_shared_kernel_is_miscompiled() {
    in_child(
        || miscompiling("s/reading = table.members.member..reading;//"),
        || {
            let device = Device::open("gpu").unwrap();
            let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [3], &device).unwrap();
            let parts = vec![x.narrow(0, 0, 1).and_then(|one| one.expand([3])).unwrap(); 4];
            assert_eq!(Tensor::cat(&parts, 0).unwrap().to_vec::<f32>().unwrap(), [1.0; 12]);
            assert_eq!(device.stats().launches, 4);
        },
    );
}

#[test]
fn an_opencl_cpu_checks_nothing() {
    on_shim(&[], || {
        let x = Tensor::from_vec(vec![1.0f32, 2.0, 4.0], [3], &Device::open("opencl").unwrap()).unwrap();
        assert_eq!(x.sum(..).and_then(|sum| sum.item::<f32>()).unwrap(), 7.0);
        assert_eq!([get("enqueues"), get("programs")], [1, 1]);
    });
}

#[test]
#[ignore = "builds every kernel; .ci/drivers runs it"]
fn each_miscompiled_kernel_is_an_error() {
    if let Some(group) = role() {
        GROUPS[group.parse::<usize>().unwrap()].iter().for_each(assert_refused);
    } else if has_pocl() {
        for (group, faults) in GROUPS.iter().enumerate() {
            let edits = Vec::from_iter(faults.iter().map(|fault| fault.edit));
            miscompiling(&edits.join("\n")).role(&group.to_string()).run();
        }
    }
}

#[test]
#[ignore = "builds attention seven times; .ci/drivers runs it"]
fn each_miscompiled_path_of_attention_steps_down() {
    // The usual step of decoding, which has one part; a mask of bools; of halves; and of floats beside halves.
    const EDITS: [&str; 4] = [
        r"s|sum / row_sum\[r\]|sum|",
        r"s/BOOL_MASK) return mask\[at\]/BOOL_MASK) return mask[0]/",
        r"s/(global const Element\*)mask)\[at\]/(global const Element*)mask)[0]/",
        r"s/(global const ACC\*)mask)\[at\]/(global const ACC*)mask)[0]/",
    ];
    const DROPOUT_EDIT: &str = r"s/pair == 1/false/";
    if let Some(role) = role() {
        let p = if role.ends_with("dropout") { 0.25 } else { 0.0 };
        let attend = |device: &Device| -> Result<Vec<f32>> {
            let draw = |count| Rng::new(1).normal([1, 2, count, 8], DType::F16, &Device::cpu())?.to_device(device);
            let options = Attention::default().dropout(p, &mut Rng::new(1));
            let mixed = draw(1)?.scaled_dot_product_attention(&draw(9)?, &draw(9)?, options)?;
            mixed.to_device(&Device::cpu())?.to_dtype(DType::F32)?.to_vec()
        };
        let device = Device::open("gpu").unwrap();
        let (got, profile) = device.profile(|| attend(&device).unwrap()).unwrap();
        assert!(got.iter().zip(attend(&Device::cpu()).unwrap()).all(|(got, expected)| (got - expected).abs() < 4e-3));
        let rows = profile.rows();
        let is_fused = rows.iter().any(|row| row.activity == Activity::Kernel && row.name.starts_with("attention"));
        assert_eq!(is_fused, role.starts_with("sound"), "{profile}");
    } else if has_pocl() {
        // Its work-groups need 128 items.
        let child = |edit: &str| Child::on_shim(&[("gpu", 1)]).editing(edit);
        child("").role("sound").run();
        EDITS.into_iter().for_each(|edit| drop(child(edit).run()));
        child("").role("sound dropout").run();
        child(DROPOUT_EDIT).role("dropout").run();
    }
}

#[test]
#[ignore = "builds attention's backward pass four times; .ci/drivers runs it"]
fn each_miscompiled_backward_pass_of_attention_steps_down() {
    // They spoil dQ and dK; dV; and the statistics that the forward pass saves.
    const EDITS: [&str; 3] = [
        r"s/(d_weight - own.z)/d_weight/",
        r"s/factors\[o\] = kept_factor/factors[o] = 2/",
        r"s|0 : 1 / row_sum\[o\]|0 : 1|",
    ];
    if let Some(role) = role() {
        let differentiate = |device: &Device| -> Result<Vec<f32>> {
            let x = Rng::new(1).normal([1, 2, 9, 8], DType::F32, &Device::cpu())?.to_device(device)?;
            let loss = |x: &Tensor| x.scaled_dot_product_attention(x, x, Attention::default())?.square().sum(..);
            cltensor::value_and_grad(&x, loss)?.1.to_vec()
        };
        let device = Device::open("gpu").unwrap();
        let (got, profile) = device.profile(|| differentiate(&device).unwrap()).unwrap();
        let expected = differentiate(&Device::cpu()).unwrap();
        assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-4));
        let is_fused = profile.rows().iter().any(|row| row.activity == Activity::Kernel && row.name.contains("dQ"));
        assert_eq!(is_fused, role == "sound", "{profile}");
    } else if has_pocl() {
        let child = |edit: &str| Child::on_shim(&[("gpu", 1)]).editing(edit);
        child("").role("sound").run();
        EDITS.into_iter().for_each(|edit| drop(child(edit).role("faulty").run()));
    }
}
