//! `install.sh`, on toolkits that have only a package list.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl_build::{Target, package};
use oxccl_tests::aicpu::{build_kernel, output};
use tempfile::TempDir;

use crate::SCRATCH;

const LIST: &str = "conf/ascend_package_load.ini";
const OURS: &str = "aicpu_oxccl.tar.gz";

/// A package with the kernel alone.
static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = SCRATCH.join("a package");
    build_kernel(Target::Host, &package);
    package::pack_kernel(&package).unwrap();
    package
});

/// A package's entry in the list, with no final newline.
fn entry(name: &str) -> String {
    format!("name:{name}\ninstall_path:2\noptional:true\npackage_path:opp\nload_as_per_soc:false")
}

/// The package list as CANN ships it.
fn shipped() -> String {
    format!("{}\n\n{}", entry("first"), entry("last"))
}

fn our_entry() -> String {
    fs::read_to_string(PACKAGE.join("opp/vendors/oxccl/aicpu/config/package_load.ini")).unwrap()
}

/// The packages that a card would load by `list`. One bad entry discards all.
fn packages(list: &str) -> Option<Vec<&str>> {
    let (mut lines, mut names) = (list.split('\n'), Vec::new());
    while let Some(first) = lines.find(|line| !line.is_empty()) {
        names.push(first.strip_prefix("name:")?);
        for key in ["install_path", "optional", "package_path", "load_as_per_soc"] {
            lines.next()?.split_once(':').filter(|it| it.0 == key && !it.1.contains(':'))?;
        }
    }
    Some(names)
}

struct Toolkit(TempDir);

impl Toolkit {
    fn new(list: &str) -> Self {
        let toolkit = Self(TempDir::with_prefix("a toolkit").unwrap());
        toolkit.write(LIST, list);
        fs::set_permissions(toolkit.path(LIST), fs::Permissions::from_mode(0o440)).unwrap();
        toolkit
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let _ = fs::remove_file(self.path(name));
        fs::write(self.path(name), text).unwrap();
    }

    fn list(&self) -> String {
        fs::read_to_string(self.path(LIST)).unwrap()
    }

    fn script(&self) -> Command {
        let mut script = Command::new(PACKAGE.join("install.sh"));
        script.env("ASCEND_HOME_PATH", self.0.path());
        script
    }

    fn install(&self) {
        output(&mut self.script());
    }

    fn uninstall(&self) {
        output(self.script().arg("--uninstall"));
    }

    /// The mode and the bytes of everything in the toolkit.
    fn contents(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        self.walk(|path, metadata| (metadata.mode(), fs::read(path).unwrap_or_default()))
    }

    /// When everything in the toolkit was last changed in any way.
    fn times(&self) -> BTreeMap<PathBuf, [i64; 2]> {
        self.walk(|_, metadata| [metadata.ctime(), metadata.ctime_nsec()])
    }

    fn walk<T>(&self, read: impl Fn(&Path, fs::Metadata) -> T) -> BTreeMap<PathBuf, T> {
        let paths = output(Command::new("find").arg(self.0.path()));
        let paths = paths.lines().map(Path::new);
        paths.map(|path| (path.into(), read(path, path.symlink_metadata().unwrap()))).collect()
    }
}

#[track_caller]
fn refusal(script: &mut Command) -> String {
    let ended = script.output().unwrap();
    assert!(!ended.status.success());
    String::from_utf8(ended.stderr).unwrap()
}

#[test]
fn it_installs_once_and_uninstalls_to_the_byte() {
    for ending in ["", "\n", "\n\n"] {
        let toolkit = Toolkit::new(&(shipped() + ending));
        let before = toolkit.contents();
        toolkit.install();
        assert_eq!(packages(&toolkit.list()).unwrap(), ["first", "last", OURS]);
        assert_eq!(toolkit.path(LIST).metadata().unwrap().mode() & 0o777, 0o440);
        let path = toolkit.list().rsplit("package_path:").next().unwrap().to_owned();
        assert!(toolkit.path(path.lines().next().unwrap()).join(OURS).is_file());

        let once = toolkit.times();
        toolkit.install();
        assert_eq!(toolkit.times(), once);

        for _ in 0..2 {
            toolkit.uninstall();
            assert_eq!(toolkit.contents(), before);
        }
    }
}

#[test]
fn it_mends_a_list_that_our_entry_was_simply_appended_to() {
    for times in 1..=2 {
        let corrupt = shipped() + &our_entry().repeat(times);
        assert_eq!(packages(&corrupt), None);
        let toolkit = Toolkit::new(&corrupt);
        toolkit.install();
        assert_eq!(packages(&toolkit.list()).unwrap(), ["first", "last", OURS]);

        for toolkit in [toolkit, Toolkit::new(&corrupt)] {
            toolkit.uninstall();
            assert_eq!(toolkit.list(), shipped());
        }
    }
}

#[test]
fn it_refuses_a_list_that_is_corrupt_elsewhere_and_changes_nothing() {
    let lists = [
        (shipped() + &entry("other"), "line 11 has the start of another entry"),
        (shipped() + "\nname:short\noptional:true", "line 12 starts an entry that lacks"),
        (shipped().replacen("optional", "\noptional", 1), "line 1 starts an entry that lacks"),
        (shipped() + "\noptional:true", "line 12 is outside any entry"),
    ];
    for (list, reason) in lists {
        assert_eq!(packages(&list), None);
        let toolkit = Toolkit::new(&list);
        let before = toolkit.times();
        let said = refusal(&mut toolkit.script());
        assert!(said.contains(reason), "{said}");
        assert_eq!(toolkit.times(), before);
    }
}

#[test]
fn it_keeps_what_others_have_installed_before_and_since() {
    let toolkit = Toolkit::new(&shipped());
    toolkit.write("opp/vendors/oxccl/notes", "copied by hand");
    toolkit.install();
    toolkit.write(LIST, &format!("{}\n{}\n", toolkit.list(), entry("later")));
    toolkit.write("opp/vendors/later/file", "theirs");

    // A newer package replaces the whole of the older one.
    toolkit.write("opp/vendors/oxccl/stale", "");
    toolkit.install();
    assert!(!toolkit.path("opp/vendors/oxccl/stale").exists());
    assert_eq!(packages(&toolkit.list()).unwrap(), ["first", "last", OURS, "later"]);

    toolkit.uninstall();
    assert_eq!(toolkit.list(), format!("{}\n{}\n", shipped(), entry("later")));
    let files = toolkit.contents().into_keys().filter(|path| path.is_file());
    let expected = [LIST, "opp/vendors/later/file", "opp/vendors/oxccl/notes"];
    assert_eq!(Vec::from_iter(files), expected.map(|name| toolkit.path(name)));
}

#[test]
fn it_follows_a_linked_list_and_leaves_files_that_all_can_read() {
    let toolkit = Toolkit::new(&shipped());
    fs::rename(toolkit.path(LIST), toolkit.path("real.ini")).unwrap();
    symlink("../real.ini", toolkit.path(LIST)).unwrap();
    // As under sudo, which passes no variable.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"umask 077 && "$0" "$1""#]).env_remove("ASCEND_HOME_PATH");
    output(shell.arg(PACKAGE.join("install.sh")).arg(toolkit.0.path()));
    assert!(toolkit.path(LIST).is_symlink() && toolkit.list().contains(OURS));
    let kernel = toolkit.path("opp/vendors/oxccl/aicpu/kernel").join(OURS);
    assert!(kernel.ancestors().take(6).all(|path| path.metadata().unwrap().mode() & 4 != 0));
}

#[test]
fn it_says_when_it_has_no_toolkit() {
    let toolkit = Toolkit::new("");
    assert!(refusal(toolkit.script().env_remove("ASCEND_HOME_PATH")).contains("is not set"));
    assert!(refusal(toolkit.script().arg(toolkit.path("conf"))).contains("is not a toolkit"));
    assert!(refusal(toolkit.script().arg("--remove")).contains("usage"));
}

#[test]
fn the_archive_has_the_kernel_and_its_hash() {
    let (folder, kernel) =
        (TempDir::new().unwrap(), PACKAGE.join("opp/vendors/oxccl/aicpu/kernel"));
    output(Command::new("tar").arg("-xf").arg(kernel.join(OURS)).current_dir(&folder));
    let top = folder.path().join("aicpu_kernels_device");
    let manifest = fs::read_to_string(top.join("bin_hash.cfg")).unwrap();
    let (name, hash) = manifest.trim_end().split_once('=').unwrap();
    assert!(fs::read(top.join(name)).unwrap() == fs::read(kernel.join(name)).unwrap());
    assert_eq!(&output(Command::new("sha256sum").arg(top.join(name)))[..64], hash);
}
