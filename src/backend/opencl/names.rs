//! The constants and types of the OpenCL headers: from `opencl3` where it compiles, else from the crate beneath it.

#[cfg(any(target_os = "linux", target_os = "macos", windows))]
pub(super) use opencl3::{
    command_queue::*,
    context::context::*,
    device::*,
    error_codes::*,
    event::*,
    kernel::*,
    memory::*,
    platform::platform::*,
    program::{CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BUILD_LOG},
    types::*,
};
#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
pub(super) use {self::name_of_error as error_text, opencl_sys::*};

/// Names the errors that the crate's calls can give.
#[cfg(any(test, not(any(target_os = "linux", target_os = "macos", windows))))]
pub(super) fn name_of_error(code: cl_int) -> &'static str {
    macro_rules! one_of {
        ($($name:ident)*) => {
            match code {
                $($name => stringify!($name),)*
                _ => "UNKNOWN_ERROR",
            }
        };
    }
    one_of! {
        CL_DEVICE_NOT_FOUND CL_DEVICE_NOT_AVAILABLE CL_COMPILER_NOT_AVAILABLE CL_MEM_OBJECT_ALLOCATION_FAILURE
        CL_OUT_OF_RESOURCES CL_OUT_OF_HOST_MEMORY CL_PROFILING_INFO_NOT_AVAILABLE CL_BUILD_PROGRAM_FAILURE
        CL_MAP_FAILURE CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST CL_KERNEL_ARG_INFO_NOT_AVAILABLE CL_INVALID_VALUE
        CL_INVALID_PLATFORM CL_INVALID_DEVICE CL_INVALID_CONTEXT CL_INVALID_QUEUE_PROPERTIES CL_INVALID_COMMAND_QUEUE
        CL_INVALID_MEM_OBJECT CL_INVALID_BINARY CL_INVALID_BUILD_OPTIONS CL_INVALID_PROGRAM
        CL_INVALID_PROGRAM_EXECUTABLE CL_INVALID_KERNEL CL_INVALID_ARG_INDEX CL_INVALID_ARG_VALUE CL_INVALID_ARG_SIZE
        CL_INVALID_KERNEL_ARGS CL_INVALID_WORK_DIMENSION CL_INVALID_WORK_GROUP_SIZE CL_INVALID_WORK_ITEM_SIZE
        CL_INVALID_GLOBAL_OFFSET CL_INVALID_EVENT CL_INVALID_OPERATION CL_INVALID_BUFFER_SIZE
        CL_INVALID_GLOBAL_WORK_SIZE CL_PLATFORM_NOT_FOUND_KHR CL_CONTEXT_TERMINATED_KHR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_have_the_same_names_on_every_system() {
        let named: Vec<_> = (-1200..0).filter(|&code| name_of_error(code) != error_text(-9999)).collect();
        assert_eq!(named.len(), 37);
        named.into_iter().for_each(|code| assert_eq!(name_of_error(code), error_text(code)));
    }
}
