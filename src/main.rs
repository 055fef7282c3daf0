fn main() -> std::process::ExitCode {
    hooklite::cli::main()
}
