//! The `oxccl` command, with one template more.

fn main() -> std::process::ExitCode {
    oxccl_device::registry::register(&oxccl_example::PINCER).expect("its id and name are free");
    oxccl_cli::main()
}
