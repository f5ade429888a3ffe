//! Each side of the bootstrap, against another that knows the secret and sends damaged messages.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use uuid::Uuid;

use super::address::unix_socket;
use super::deadline::wait_for;
use super::listeners::Listeners;
use super::master::Master;
use super::proof::{Prover, Secrets};
use super::protocol::{
    Attachment, Directory, DirectoryEntry, FromClient, FromMaster, Hello, JobDigests, MASTER_BYTES,
    Refusal, Welcome,
};
use super::{Address, Client, Invitation, Network};
use crate::health::{Presence, VERSION};
use crate::os::connection::{self, Connection};
use crate::os::mutation::{expect_some_through, mutant, mutate, rounds};

const PATIENCE: Duration = Duration::from_secs(60);

fn hear<M: serde::de::DeserializeOwned>(connection: &mut Connection) -> Option<M> {
    wait_for(connection, PATIENCE, |connection| connection.receive(MASTER_BYTES)).ok()
}

fn prove(role: Prover, challenge: Uuid, address: Address<'_>, hello: &Hello) -> [u8; 32] {
    Secrets::new(&Network::default(), address).key(true).unwrap().prove(role, challenge, hello)
}

/// The hello of a job's only rank, to which `change` is made after its proof.
fn hello(address: Address<'_>, nonce: Uuid, change: impl FnOnce(&mut Hello)) -> FromClient {
    let job = JobDigests::new(&Network::default(), address);
    let (rank, size, is_master, timeout, patience) = (0, 1, true, PATIENCE, PATIENCE);
    let mut hello = Hello { nonce, job, rank, size, is_master, endpoint: nonce, timeout, patience };
    let proof = prove(Prover::Client, nonce, address, &hello);
    change(&mut hello);
    FromClient::Hello(hello, proof)
}

fn master(address: Address<'_>) -> Master {
    let network = Network::default();
    let listeners = Listeners::at(address, &address.sockets().unwrap(), &network, PATIENCE);
    Master::start(listeners.unwrap(), &network, address, PATIENCE, false).unwrap()
}

#[test]
fn a_proof_serves_only_the_hello_that_it_was_made_for() {
    let id = Uuid::new_v4();
    let (address, launchers) = (Address::Local(id), vec![("Slurm", "7".into())]);
    let (_master, launched) = (master(address), Network { launchers, ..Network::default() });
    let is_welcome = |change: &dyn Fn(&mut Hello)| {
        let mut client = Connection::dial(&unix_socket(id)).unwrap();
        let Some(FromMaster::Challenge { nonce, .. }) = hear(&mut client) else { panic!() };
        client.send(&hello(address, nonce, change));
        !matches!(hear(&mut client).unwrap(), FromMaster::Refused(Refusal::Secret))
    };
    assert!(!is_welcome(&|hello| hello.job = JobDigests::new(&launched, address)));
    assert!(!is_welcome(&|hello| (hello.rank, hello.size) = (1, 2)));
    assert!(is_welcome(&|_| ()));
}

#[test]
fn a_master_ends_whatever_its_clients_say() {
    expect_some_through(|mut random| {
        let (id, mut has_joined) = (Uuid::new_v4(), false);
        let (address, master) = (Address::Local(id), master(Address::Local(id)));
        // A second client, with nothing damaged, ends a master that has dropped the first.
        for is_damaged in [true, false] {
            let Ok(mut client) = Connection::dial(&unix_socket(id)) else { break };
            let Some(FromMaster::Challenge { nonce, .. }) = hear(&mut client) else { break };
            for message in
                [hello(address, nonce, |_| ()), FromClient::Attached(Attachment::default())]
            {
                if is_damaged {
                    client.write(&[], &mutant(&message, &mut random))
                } else {
                    client.send(&message)
                }
                // A message that was cut short gets no answer.
                let patience = if is_damaged { Duration::from_millis(20) } else { PATIENCE };
                let answer = wait_for(&mut client, patience, |one| one.receive(MASTER_BYTES));
                has_joined |= is_damaged && matches!(answer, Ok(FromMaster::Directory(_)));
            }
            let _ = shutdown(&client, Shutdown::Write);
            while hear::<FromMaster>(&mut client).is_some() {}
        }
        master.thread.join().expect("it does not panic");
        has_joined
    });
}

/// Whether `frame` is a directory with an address other than `ours`, which a client would dial.
fn leads_elsewhere(frame: &[u8], ours: Option<SocketAddr>) -> bool {
    let is_foreign = |entry: &DirectoryEntry| entry.address.is_some() && entry.address != ours;
    let read = frame.get(size_of::<u32>()..).map(postcard::from_bytes);
    matches!(read, Some(Ok(FromMaster::Directory(one))) if one.entries.iter().any(is_foreign))
}

#[test]
fn a_client_ends_whatever_its_master_says() {
    let peer = connection::listen(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let at = connection::local_address(&peer);
    let network = Network::default();
    expect_some_through(|mut random| {
        let id = Uuid::new_v4();
        let (address, listener) =
            (Address::Local(id), connection::listen(&unix_socket(id)).unwrap());
        let client = Client::new(0, 2, &network, Duration::ZERO);
        let outcome = std::thread::scope(|scope| {
            let client = scope.spawn(|| client.join(address, false));
            let accept = || Connection::accept(&listener).unwrap();
            let mut master = std::iter::repeat_with(accept).flatten().next().unwrap();
            drop(listener);
            master.send(&FromMaster::Challenge { version: VERSION, nonce: Uuid::nil() });
            if let Some(FromClient::Hello(hello, _)) = hear(&mut master) {
                let proof = prove(Prover::Master, hello.nonce, address, &hello);
                let welcome = Welcome { proof, token: hello.nonce, master: 0, outside: None };
                master.write(&[], &mutant(&FromMaster::Welcome(welcome), &mut random));
                master.send(&FromMaster::Listen);
                let entry = |host| DirectoryEntry {
                    endpoint: id,
                    host,
                    cores: 1,
                    address: at,
                    source: None,
                };
                let directory = Directory { entries: vec![entry(0), entry(1)], quota_share: 1.0 };
                let damaged = mutant(&FromMaster::Directory(directory), &mut random);
                if !leads_elsewhere(&damaged, at) {
                    master.write(&[], &damaged);
                }
            }
            let _ = shutdown(&master, Shutdown::Write);
            client.join().expect("it does not panic")
        });
        let Ok(membership) = outcome else { return false };
        // So that it waits for no goodbye to go out.
        membership.own().withdraw(Presence::Left);
        assert!(membership.mapping().core_share() > 0.0 && membership.mapping().master() < 2);
        true
    });
}

#[test]
fn an_invitation_is_read_exactly_or_not_at_all() {
    let address = (Ipv4Addr::LOCALHOST, 1).into();
    let invitation = Invitation { address, pass: Uuid::max(), is_everywhere: false };
    for mut random in rounds() {
        let bytes = mutate(invitation.to_bytes(), &mut random);
        let again = Invitation::from_bytes(&bytes).map(|read| read.to_bytes());
        assert_eq!(
            again.as_ref() == Some(&invitation.to_bytes()),
            bytes.starts_with(&invitation.to_bytes())
        );
    }
}
