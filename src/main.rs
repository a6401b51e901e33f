fn main() -> std::process::ExitCode {
    sandur::run()
}
