//! Each side of the bootstrap, against another that knows the secret and sends damaged messages.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use uuid::Uuid;

use super::address::{Address, unix_socket};
use super::client::Client;
use super::invitation::Invitation;
use super::listeners::Listeners;
use super::master::Master;
use super::network::Network;
use super::proof::{Prover, Secrets};
use super::protocol::{
    Attachment, Directory, DirectoryEntry, FromClient, FromMaster, Hello, Job, MASTER_BYTES,
    Welcome,
};
use crate::health::{Presence, VERSION};
use crate::os::connection::{self, Connection};
use crate::os::mutation::{mutant, mutate, rounds};

const PATIENCE: Duration = Duration::from_secs(60);

fn hear<M: serde::de::DeserializeOwned>(connection: &mut Connection) -> Option<M> {
    connection.await_with(PATIENCE, |connection| connection.receive(MASTER_BYTES)).ok()
}

fn prove(role: Prover, challenge: Uuid, address: Address<'_>) -> [u8; 32] {
    let network = Network::default();
    let key = Secrets::new(&network, address).key(true).unwrap();
    key.prove(role, challenge, Job::new(&network, address).name)
}

/// That of a job's only rank.
fn hello(address: Address<'_>, nonce: Uuid) -> FromClient {
    FromClient::Hello(Hello {
        proof: prove(Prover::Client, nonce, address),
        nonce,
        job: Job::new(&Network::default(), address),
        rank: 0,
        size: 1,
        is_master: true,
        endpoint: nonce,
        timeout: PATIENCE,
        patience: PATIENCE,
    })
}

#[test]
fn a_master_ends_whatever_its_clients_say() {
    let (network, mut joined, mut all) = (Network::default(), 0, 0);
    for mut random in rounds() {
        let id = Uuid::new_v4();
        let address = Address::Local(id);
        let listeners = Listeners::at(address, &address.sockets().unwrap(), &network, PATIENCE);
        let master = Master::open(listeners.unwrap(), &network, address, PATIENCE).unwrap();
        // A second client, with nothing damaged, ends a master that has dropped the first.
        for is_damaged in [true, false] {
            let Ok(mut client) = Connection::dial(&unix_socket(id)) else { break };
            let Some(FromMaster::Challenge { nonce, .. }) = hear(&mut client) else { break };
            for message in [hello(address, nonce), FromClient::Attached(Attachment::default())] {
                if is_damaged {
                    client.write(&[], &mutant(&message, &mut random))
                } else {
                    client.send(&message)
                }
                // A message that was cut short gets no answer.
                let patience = if is_damaged { Duration::from_millis(20) } else { PATIENCE };
                let answer = client.await_with(patience, |one| one.receive(MASTER_BYTES));
                joined += usize::from(is_damaged && matches!(answer, Ok(FromMaster::Directory(_))));
            }
            let _ = shutdown(&client, Shutdown::Write);
            while hear::<FromMaster>(&mut client).is_some() {}
        }
        master.thread.join().expect("it does not panic");
        all += 1;
    }
    assert!((1..all).contains(&joined), "{joined} of {all} got through");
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
    let (network, mut joined, mut all) = (Network::default(), 0, 0);
    for mut random in rounds() {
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
            if let Some(FromClient::Hello(hello)) = hear(&mut master) {
                let proof = prove(Prover::Master, hello.nonce, address);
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
        if let Ok(membership) = outcome {
            // So that it waits for no goodbye to go out.
            membership.own().withdraw(Presence::Left);
            assert!(membership.placing().core_share() > 0.0 && membership.placing().master() < 2);
            joined += 1;
        }
        all += 1;
    }
    assert!((1..all).contains(&joined), "{joined} of {all} got through");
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
