//! The command lines, settings and files that the help and the manual show.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{OXCCL, ended, oxccl, succeeds};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The text of every fenced block of `language`.
fn blocks(language: &str) -> Vec<String> {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|page| page.unwrap().path());
    let mut blocks = Vec::new();
    for page in pages.chain([root().join("README.md")]) {
        let text = fs::read_to_string(page).unwrap();
        let fenced = text.split("```").skip(1).step_by(2).filter_map(|one| one.split_once('\n'));
        blocks.extend(fenced.filter(|block| block.0 == language).map(|block| block.1.to_owned()));
    }
    assert!(!blocks.is_empty(), "the manual has no {language}");
    blocks
}

/// Runs `line` in an empty folder but for `./train`, with the command on the path.
fn shell(line: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    symlink("/bin/true", folder.path().join("train")).unwrap();
    let path = format!("{}:/usr/bin:/bin", Path::new(OXCCL).parent().unwrap().display());
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", path).env("HCCL_IF_IP", "127.0.0.1").current_dir(&folder);
    ended(shell.args(["-ec", line]), 0)[0].clone()
}

#[test]
fn every_command_line_runs() {
    let help = succeeds("--help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let mut texts = blocks("sh");
    for name in names.filter(|&name| name != "help") {
        let help = succeeds(&format!("{name} --help"));
        let (_, examples) = help.split_once("\nExample").expect("each subcommand has examples");
        assert!(examples.contains(&format!("oxccl {name}")), "{examples}");
        texts.push(examples.into());
    }
    texts.push(help.split_once("\nExample").unwrap().1.into());

    let lines = texts.iter().flat_map(|text| text.lines());
    let mut lines: Vec<String> = lines
        .map(|line| line.split(" #").next().unwrap().trim())
        .map(|line| line.replace("cargo run --release --", "oxccl"))
        .filter(|line| line.split(' ').find(|word| !word.contains('=')) == Some("oxccl"))
        .collect();
    lines.sort();
    lines.dedup();
    assert!(lines.len() > 10, "{lines:?}");
    for line in lines {
        // The last of two options counts, so these shorten the long ones.
        let limit = match line.split(' ').nth(1) {
            Some("bench") => "-b 4K -e 4K",
            Some("verify") if !line.contains("--bytes") => "--topology 3 --sample 3",
            _ => "",
        };
        shell(&format!("{line} {limit}"));
    }
}

#[test]
fn sessions_show_what_is_printed() {
    for session in blocks("console") {
        let (line, output) = session.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
        assert_eq!(shell(line), output, "{line}");
    }
}

#[test]
fn settings_and_rank_tables_are_accepted() {
    let exports = blocks("sh").into_iter().filter(|block| block.starts_with("export HCCL_"));
    shell(&format!("{} oxccl doctor", exports.reduce(|all, one| all + &one).unwrap()));
    let is_whitelist = |block: &str| block.starts_with(r#"{"host_ip""#);
    for table in blocks("json").into_iter().filter(|block| !is_whitelist(block)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, table).unwrap();
        oxccl::rank_table::RankTable::load(file.path()).unwrap();
    }
}

/// One of the workspace's examples, which `cargo test --workspace` has already built.
fn example(name: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--workspace", "--example", name, "--target-dir"]);
    ended(cargo.arg(target).current_dir(root()), 0);
    target.join("debug/examples").join(name)
}

#[test]
fn the_readme_s_program_runs() {
    let source = fs::read_to_string(root().join("host/examples/mean.rs")).unwrap();
    assert!(blocks("rust,no_run").iter().any(|program| source.ends_with(program)));
    let [output, _] = ended(oxccl("run -n 4 --").arg(example("mean")), 0);
    assert_eq!(output.matches("the mean is 499.5\n").count(), 4, "{output}");
}

#[test]
fn the_example_of_recovery_outlives_a_rank() {
    // The launcher would stop the others if it saw rank 1 fail.
    let mut job = oxccl("run -n 4 -- sh -c");
    let [output, _] = ended(job.arg(r#""$0" || test $OXCCL_RANK = 1"#).arg(example("recover")), 0);
    assert_eq!(output.matches("of 3: the total is 49950000\n").count(), 3, "{output}");
}
