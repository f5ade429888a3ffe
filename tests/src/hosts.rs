//! Hosts for a test: sets of namespaces, joined by a bridge that reaches nothing else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

/// Each has its own network, IPC, mount, UTS and PID namespaces, and one interface, `eth0`. All
/// have this machine's host name, and share a temporary configuration folder. They end, with their
/// processes, when this is dropped or its process dies.
#[derive(Debug)]
pub struct Hosts {
    switch: Namespaces,
    hosts: Vec<Namespaces>,
    configuration: TempDir,
}

/// The process that keeps them, until its input is closed.
#[derive(Debug)]
struct Namespaces(Child);

impl Namespaces {
    fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args("--net --ipc --mount --uts --pid --mount-proc --kill-child".split(' '));
        command.args(["sh", "-c", "ip link set lo up && echo && exec cat"]);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let needs = "this test makes namespaces, which takes root, util-linux and iproute2";
        let mut namespaces = Self(child.expect(needs));
        namespaces.0.stdout.take().unwrap().read_exact(&mut [0]).expect(needs);
        namespaces
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, keeper) = (Command::new("nsenter"), self.0.id());
        command.args(["--net", "--ipc", "--mount", "--uts", "--target", &keeper.to_string()]);
        command.arg(format!("--pid=/proc/{keeper}/ns/pid_for_children")).arg(program);
        command
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn run(mut command: Command, script: &str) {
    let output = command.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Hosts {
    /// Makes `count` hosts. The test fails if this process may not.
    pub fn new(count: usize) -> Self {
        let switch = Namespaces::new();
        let hosts: Vec<_> = (0..count).map(|_| Namespaces::new()).collect();
        let mut script = "ip link add name switch up type bridge".to_owned();
        for (index, host) in hosts.iter().enumerate() {
            let (port, keeper) = (format!("port{index}"), host.0.id());
            script += &format!(
                "\nip link add name {port} up master switch type veth peer name eth0 netns {keeper}"
            );
        }
        // In this PID namespace, where those ids hold.
        let mut shell = Command::new("nsenter");
        shell.args(["--net", "--target", &switch.0.id().to_string(), "sh"]);
        run(shell, &script);
        let all = Self { switch, hosts, configuration: TempDir::new().unwrap() };
        for host in 0..count {
            let address = Self::address(host);
            all.shell(host, &format!("ip address add {address}/24 dev eth0; ip link set eth0 up"));
        }
        all
    }

    /// The address of `host`, in a block that is kept for tests.
    pub fn address(host: usize) -> IpAddr {
        Ipv4Addr::new(198, 18, 0, 1 + host as u8).into()
    }

    /// A command that runs on `host`.
    pub fn command(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.hosts[host].command(program);
        command.env("XDG_CONFIG_HOME", self.configuration.path());
        command
    }

    /// Starts a thread that has the network of `host`.
    pub fn enter(&self, host: usize, body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        let network = File::open(format!("/proc/{}/ns/net", self.hosts[host].0.id())).unwrap();
        std::thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            body()
        })
    }

    /// Runs `script` on `host`. It must succeed.
    pub fn shell(&self, host: usize, script: &str) {
        run(self.command(host, "sh"), script);
    }

    /// Loses every packet to and from `host` from now on, with no sign to either side.
    pub fn cut_off(&self, host: usize) {
        run(self.switch.command("sh"), &format!("ip link set port{host} nomaster"));
    }

    /// Ends a [`cut_off`](Self::cut_off).
    pub fn reconnect(&self, host: usize) {
        run(self.switch.command("sh"), &format!("ip link set port{host} master switch"));
    }
}

/// A free port of `address`, below those that the system gives out by itself.
pub fn free_port(address: IpAddr) -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    let is_free = |&port: &u16| {
        // It does not listen, so a copy in a child that is just starting does not keep the port.
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let probe =
            net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        net::sockopt::set_socket_reuseaddr(&probe, true).unwrap();
        net::bind(&probe, &SocketAddr::new(address, port)).is_ok()
    };
    ports.take(100).find(is_free).unwrap()
}

/// An address and port on loopback that no other test has.
pub fn loopback() -> SocketAddr {
    let address =
        Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)).into();
    SocketAddr::new(address, free_port(address))
}
