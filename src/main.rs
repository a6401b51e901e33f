/// Rows and manifests are made on one thread and freed on another, which leaves glibc's allocator holding twice the memory in use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sandur::run()
}
