//! The manual's programs, commands, settings and links. CONTRIBUTING.md says how a page is run.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use oxccl_build::Target;
use oxccl_tests::aicpu::{build_kernel, cargo_build, output, root};
use oxccl_tests::{each, free_port};
use serde_json::Value;
use tempfile::TempDir;

struct Page {
    path: PathBuf,
    /// The text outside fenced blocks.
    prose: String,
    /// The language and text of each fenced block.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let fenced = text.split("```").skip(1).step_by(2).map(|one| one.split_once('\n').unwrap());
        let blocks = fenced.map(|(language, code)| (language.into(), code.into())).collect();
        Self { path, prose: text.split("```").step_by(2).collect(), blocks }
    }

    fn blocks(&self, language: &'static str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.0 == language).map(|block| &*block.1)
    }
}

static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
    let mut find = Command::new("find");
    find.args(["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs", "-name", "*.md"]);
    output(find.current_dir(root())).lines().map(|path| Page::read(root().join(path))).collect()
});

fn blocks(language: &'static str) -> impl Iterator<Item = &'static str> {
    PAGES.iter().flat_map(move |page| page.blocks(language))
}

fn target(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(path)
}

/// Builds the command and the C libraries, and gives rustc's options for using their crates.
static CRATES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut cargo = cargo_build(&target(""));
    cargo.arg("--message-format=json");
    let option = |message: &str| {
        let message: Value = serde_json::from_str(message).unwrap();
        let (name, file) = (message["target"]["name"].as_str()?, message["filenames"][0].as_str()?);
        let is_offered = name.starts_with("oxccl") || name == "uuid";
        (is_offered && file.ends_with(".rlib")).then(|| format!("--extern={name}={file}"))
    };
    let dependencies = format!("-Ldependency={}", target("debug/deps").display());
    output(&mut cargo).lines().filter_map(option).chain([dependencies]).collect()
});

/// What `make sdk` lays out, from the test build.
static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    LazyLock::force(&CRATES);
    let (sdk, install) = (target("tmp/manual-sdk"), root().join("host/capi/group/install.sh"));
    oxccl_build::sdk::assemble(&target("debug/liboxccl_runtime.so"), &sdk).unwrap();
    build_kernel(Target::Host, &sdk);
    output(Command::new(install).args([target("debug/liboxccl_group.so"), sdk.join("group")]));
    sdk
});

/// A temporary folder with as much of a checkout as the manual's commands use.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        LazyLock::force(&CRATES);
        let folder = TempDir::new().unwrap();
        fs::create_dir_all(folder.path().join("target/debug")).unwrap();
        symlink(root().join("host"), folder.path().join("host")).unwrap();
        symlink("/bin/true", folder.path().join("train")).unwrap();
        Self(folder)
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.path().join(file), text).unwrap();
    }

    /// Compiles a Rust program, and gives its path in the folder.
    fn rustc(&self, name: &str, code: &str) -> String {
        let (source, program) = (format!("{name}.rs"), format!("target/debug/{name}"));
        let as_body = format!("fn main() {{\n{code}}}");
        self.write(&source, if code.contains("fn main") { code } else { &as_body });
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-Dwarnings", &source, "-o", &program]).args(&*CRATES);
        output(rustc.current_dir(&self.0));
        program
    }

    /// Runs `script` on loopback with none of the user's settings, and gives its output.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        if script.contains("target/sdk") {
            symlink(&*SDK, self.0.path().join("target/sdk")).unwrap();
        }
        let torch = env::var_os("OXCCL_TEST_TORCH").map_or(target("torch"), PathBuf::from);
        let python = env::var_os("OXCCL_TEST_PYTHON").map_or(target("python"), PathBuf::from);
        let path = [target("debug"), python.join("bin"), target("tools/bin"), "/usr/bin".into()];
        let flags = "-isystem @/include -L@/lib -Wl,-rpath,@/lib -ltorch_cpu -lc10";
        let torchrun = r#"torchrun() { python host/python/tests/torchrun.py "$@"; }"#;

        let mut bash = Command::new("timeout");
        bash.env_clear().env("PATH", env::join_paths(path).unwrap()).current_dir(&self.0);
        bash.envs(env::var_os("PYTHONPATH").map(|value| ("PYTHONPATH", value)));
        bash.envs([("HCCL_IF_IP", "127.0.0.1"), ("GLOO_SOCKET_IFNAME", "lo")]);
        bash.env("LIBTORCH_FLAGS", flags.replace('@', torch.to_str().unwrap()));
        output(bash.args([
            "600",
            "bash",
            "-eo",
            "pipefail",
            "-c",
            &format!("{torchrun}\n{script}"),
        ]))
    }
}

/// Whether `printed` is the text `shown`, in which `…` stands for any text.
fn is_as_shown(printed: &str, shown: &str) -> bool {
    let Some((head, tail)) = shown.split_once('…') else { return printed == shown };
    let ends_so = |rest: &str| rest.char_indices().any(|(at, _)| is_as_shown(&rest[at..], tail));
    printed.strip_prefix(head).is_some_and(ends_so)
}

fn run_page(page: &Page) {
    let (checkout, path) = (Checkout::new(), page.path.display());
    let port = free_port([127, 0, 0, 1].into()).to_string();
    let lines = page.blocks("console").flat_map(|session| session.split_inclusive('\n'));
    let (commands, shown): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("$ "));
    let script = String::from_iter(commands.iter().map(|line| &line[2..]));

    for (language, code) in &page.blocks {
        let code = &code.replace("29500", &port);
        let comment = code.strip_prefix("// ").or(code.strip_prefix("# "));
        let file = comment.and_then(|text| text.lines().next()).filter(|line| !line.contains(' '));
        let stem = file.and_then(|file| file.split(['/', '.']).next());
        let program = match (&**language, file.zip(stem)) {
            ("sh" | "console" | "json" | "text", _) => continue,
            ("rust", None) => {
                checkout.shell(&format!("oxccl run -n 2 -- {}", checkout.rustc("unnamed", code)));
                continue;
            }
            ("rust", Some((_, name))) => checkout.rustc(name, code),
            ("python" | "c" | "cpp", Some((file, stem))) => {
                checkout.write(file, code);
                if language == "python" { file.into() } else { format!("./{stem}") }
            }
            _ => {
                panic!("{path}: a {language:?} block has no file name, or is of no known language")
            }
        };
        assert!(script.contains(&program), "{path}: no console block runs {program}");
    }
    let (printed, shown) = (checkout.shell(&script), shown.concat());
    assert!(
        is_as_shown(&printed, &shown),
        "{path} shows:\n{shown}but this was printed:\n{printed}"
    );
}

/// Runs the pages that need `package`: the wheel, torch_npu, or neither.
fn run_pages(package: Option<&str>) {
    let needs = |page: &Page| {
        let is_npu = page.blocks("python").any(|code| code.contains("torch_npu"));
        page.blocks("python").next().map(|_| if is_npu { "torch_npu" } else { "oxccl" })
    };
    // `make test-frameworks` runs that page, on Gloo as well as on oxccl.
    let pages = PAGES.iter().filter(|page| !page.path.ends_with("frameworks.md"));
    let pages = pages.filter(|page| needs(page) == package);
    assert!(!each(pages, run_page).is_empty());
}

#[test]
fn pages_with_no_python() {
    run_pages(None);
}

#[test]
#[ignore = "`make test` runs it once it has installed the wheel"]
fn pages_that_need_the_wheel() {
    run_pages(Some("oxccl"));
}

#[test]
#[ignore = "`make test-clients` runs it"]
fn pages_that_need_torch_npu() {
    run_pages(Some("torch_npu"));
}

#[test]
fn every_command_line_runs() {
    let checkout = Checkout::new();
    let help = checkout.shell("oxccl --help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let mut text = String::from_iter(blocks("sh")) + help.split_once("\nExample").unwrap().1;
    for name in names.filter(|&name| name != "help") {
        let help = checkout.shell(&format!("oxccl {name} --help"));
        let (_, examples) = help.split_once("\nExample").expect("each subcommand has examples");
        assert!(examples.contains(&format!("oxccl {name}")), "{examples}");
        text += examples;
    }

    let lines: std::collections::BTreeSet<String> = (text.lines())
        .map(|line| line.split(" #").next().unwrap().trim())
        .map(|line| line.replace("cargo run --release --", "oxccl"))
        .filter(|line| line.split(' ').find(|word| !word.contains('=')) == Some("oxccl"))
        .collect();
    assert!(lines.len() > 10, "{lines:?}");
    for line in lines {
        // The last of two options counts, so these shorten the long ones.
        let limit = match line.split(' ').nth(1) {
            Some("bench") => "-b 4K -e 4K",
            Some("verify") if !line.contains("--bytes") => "--topology 3 --sample 3",
            _ => "",
        };
        checkout.shell(&format!("{line} {limit}"));
    }
}

#[test]
fn settings_and_rank_tables_are_accepted() {
    let checkout = Checkout::new();
    let exports = String::from_iter(blocks("sh").filter(|block| block.starts_with("export HCCL_")));
    let tables = Vec::from_iter(blocks("json").filter(|block| !block.starts_with(r#"{"host_ip""#)));
    assert!(!exports.is_empty() && !tables.is_empty());
    for table in tables {
        checkout.write("ranks.json", table);
        checkout.shell(&format!("{exports} oxccl doctor --rank-table ranks.json"));
    }
}

#[test]
fn the_rust_examples_run() {
    let checkout = Checkout::new();
    let [mean, recover] = ["mean", "recover"]
        .map(|name| fs::read_to_string(root().join(format!("host/examples/{name}.rs"))).unwrap());
    assert!(blocks("rust").any(|program| mean.ends_with(program)), "the README shows mean.rs");
    let output = checkout.shell(&format!("oxccl run -n 4 -- {}", checkout.rustc("mean", &mean)));
    assert_eq!(output.matches("the mean is 499.5\n").count(), 4, "{output}");

    // The launcher would stop the others if it saw rank 1 fail.
    let rank = checkout.rustc("recover", &recover) + " || test $OXCCL_RANK = 1";
    let output = checkout.shell(&format!("oxccl run -n 4 -- sh -c '{rank}'"));
    assert_eq!(output.matches("of 3: the total is 49950000\n").count(), 3, "{output}");
}

#[test]
fn every_link_leads_to_a_file_or_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    for page in &*PAGES {
        let links = page.prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { &page.path } else { &page.path.with_file_name(file) };
            let has_section = || {
                let prose = Page::read(file.clone()).prose;
                prose
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line.trim_matches('#')) == section)
            };
            assert!(
                file.exists() && (section.is_empty() || has_section()),
                "{:?}: {link}",
                page.path
            );
        }
    }
}
