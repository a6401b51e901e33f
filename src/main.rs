/// Rows and manifests are made on one thread and freed on another, which leaves glibc's allocator holding twice the memory in use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Larger blocks go back to the system when freed. Kept for reuse, row groups' buffers add up to several times a job's budget.
const LARGEST_KEPT_KIB: std::ffi::c_long = 256;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGEST_KEPT_KIB);
    sandur::run()
}
