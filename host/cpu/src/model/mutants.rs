//! Shows that the models need every ordering in `health` and `transport/shm`: with any one
//! weakened, one of them fails.

use std::panic::Location;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

/// Names the line whose ordering is weakened, as `file.rs:12`.
const MUTANT: &str = "OXCCL_TEST_MUTANT";

/// What loom or a model says when a protocol is wrong. A crash for another reason does not count.
const VERDICTS: [&str; 3] = ["Causality violation", "deadlock", "assertion"];

/// `order`, or the next weaker one if the caller is the mutant.
#[track_caller]
pub(super) fn weaken(order: Ordering) -> Ordering {
    static SITE: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
        let site = std::env::var(MUTANT).ok()?;
        let (file, line) = site.split_once(':')?;
        Some((file.into(), line.parse().ok()?))
    });
    let caller = Location::caller();
    match &*SITE {
        Some((file, line)) if caller.line() == *line && caller.file().ends_with(file) => {
            if order == SeqCst { AcqRel } else { Relaxed }
        }
        _ => order,
    }
}

/// The lines that order memory, found in the source so that none is forgotten.
fn sites() -> Vec<String> {
    let mut sites = Vec::new();
    let folder = |name| Path::new(env!("CARGO_MANIFEST_DIR")).join(name).read_dir().unwrap();
    for entry in ["src/health", "src/transport/shm"].into_iter().flat_map(folder) {
        let path = entry.unwrap().path();
        let (name, source) = (path.file_name().unwrap(), std::fs::read_to_string(&path).unwrap());
        let shipped =
            source.lines().take_while(|line| *line != "mod tests {" && name != "model.rs");
        for (number, line) in (1..).zip(shipped) {
            let code =
                line.split("//").next().filter(|code| !code.starts_with("use ")).unwrap_or("");
            let words = code.split(|letter: char| !letter.is_alphanumeric());
            match words.filter(|w| ["Acquire", "Release", "AcqRel", "SeqCst"].contains(w)).count() {
                0 => {}
                1 => sites.push(format!("{}:{number}", name.display())),
                _ => panic!("{path:?}:{number} needs a line for each ordering"),
            }
        }
    }
    sites.sort();
    sites
}

/// Runs this program with `arguments`, and gives all that it printed unless it passed.
fn failure(site: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(arguments).env(MUTANT, site).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    (!output.status.success()).then(|| String::from_utf8_lossy(&printed).into())
}

#[test]
fn weakening_any_one_ordering_fails_a_model() {
    let list = Command::new(std::env::current_exe().unwrap()).args(["--list", "::model_"]).output();
    let list = String::from_utf8(list.unwrap().stdout).unwrap();
    // Backwards, so that the models of whole calls, in `exec`, come last.
    let models: Vec<&str> =
        list.lines().rev().filter_map(|line| line.strip_suffix(": test")).collect();
    let sites = sites();
    assert!(sites.len() >= 16, "{sites:?}");
    for site in sites {
        let caught = models
            .iter()
            .find_map(|model| Some((model, failure(&site, &["--exact", model, "--nocapture"])?)));
        let (model, output) = caught.unwrap_or_else(|| panic!("no model needs {site}"));
        assert!(VERDICTS.iter().any(|verdict| output.contains(verdict)), "{site}: {output}");
        println!("{site:16} {model}");
    }
}
