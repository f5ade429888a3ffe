//! Each side of a meeting, against another that knows the secret and sends damaged messages.

use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use uuid::Uuid;

use super::protocol::*;
use super::{Guest, Invitation, Master, Venue};
use crate::net::Network;
use crate::net::connection::{self, Connection};
use crate::net::mutation::{mutant, mutate, rounds};
use crate::shm::{Presence, VERSION};

const PATIENCE: Duration = Duration::from_secs(60);
const SEAT: Seat = Seat { leader: 0, cores: 1, address: None };

fn hear<M: serde::de::DeserializeOwned>(connection: &mut Connection) -> Option<M> {
    connection.await_with(PATIENCE, |connection| connection.receive(MASTER_BYTES)).ok()
}

/// That of a job's only rank.
fn hello(network: &Network, nonce: Uuid) -> FromGuest {
    let proof = Key::new(network, None).prove(Side::Guest, nonce);
    let (card, timeout) = (Card { endpoint: nonce, realm: [0; 2] }, PATIENCE);
    FromGuest::Hello(Hello {
        proof,
        nonce,
        rank: 0,
        size: 1,
        is_master: true,
        card,
        timeout,
        patience: timeout,
    })
}

#[test]
fn a_master_ends_whatever_its_guests_say() {
    let (network, mut seated, mut all) = (Network::default(), 0, 0);
    for mut random in rounds() {
        let venue = Venue::Local(Uuid::new_v4());
        let master = Master::open(venue, &network, PATIENCE).unwrap();
        // A second guest, with nothing damaged, ends a master that has dropped the first.
        for is_damaged in [true, false] {
            let dialed = Connection::dial(&venue.doors().unwrap()[0].unix().unwrap());
            let Ok(mut guest) = dialed else { break };
            let Some(FromMaster::Challenge { nonce, .. }) = hear(&mut guest) else { break };
            for message in [hello(&network, nonce), FromGuest::Ready(SEAT)] {
                if is_damaged {
                    guest.write(&[], &mutant(&message, &mut random))
                } else {
                    guest.send(&message)
                }
            }
            let _ = shutdown(&guest, Shutdown::Write);
            let last = std::iter::from_fn(|| hear(&mut guest)).last();
            seated += usize::from(is_damaged && matches!(last, Some(FromMaster::Seats(_))));
        }
        master.0.join().expect("it does not panic");
        all += 1;
    }
    assert!((1..all).contains(&seated), "{seated} of {all} got through");
}

#[test]
fn a_guest_ends_whatever_its_master_says() {
    let (network, mut seated, mut all) = (Network::default(), 0, 0);
    for mut random in rounds() {
        let venue = Venue::Local(Uuid::new_v4());
        let listener = connection::listen(&venue.doors().unwrap()[0].unix().unwrap()).unwrap();
        let guest = Guest::new(0, 2, &network, Duration::ZERO);
        let joined = std::thread::scope(|scope| {
            let guest = scope.spawn(|| guest.join(venue, false));
            let accept = || Connection::accept(&listener).unwrap();
            let mut master = std::iter::repeat_with(accept).flatten().next().unwrap();
            drop(listener);
            master.send(&FromMaster::Challenge { version: VERSION, nonce: Uuid::nil() });
            if let Some(FromGuest::Hello(hello)) = hear(&mut master) {
                let proof = Key::new(&network, None).prove(Side::Master, hello.nonce);
                let cards = vec![hello.card, Card { endpoint: Uuid::nil(), realm: [0; 2] }];
                let welcome =
                    Welcome { proof, token: hello.nonce, master: 0, outside: None, cards };
                master.write(&[], &mutant(&FromMaster::Welcome(welcome), &mut random));
                let seat = |leader| Seat {
                    leader,
                    address: Some((Ipv4Addr::LOCALHOST, 1).into()),
                    ..SEAT
                };
                master.write(&[], &mutant(&FromMaster::Seats(vec![seat(0), seat(1)]), &mut random));
            }
            let _ = shutdown(&master, Shutdown::Write);
            guest.join().expect("it does not panic")
        });
        if let Ok(membership) = joined {
            // So that it says no goodbye to an address that the damage made up.
            membership.own().withdraw(Presence::Left);
            assert!(membership.placing().core_share() > 0.0 && membership.placing().master() < 2);
            seated += 1;
        }
        all += 1;
    }
    assert!((1..all).contains(&seated), "{seated} of {all} got through");
}

#[test]
fn an_invitation_is_read_exactly_or_not_at_all() {
    let invitation = Invitation { address: (Ipv4Addr::LOCALHOST, 1).into(), pass: Uuid::max() };
    for mut random in rounds() {
        let bytes = mutate(invitation.to_bytes(), &mut random);
        let again = Invitation::from_bytes(&bytes).map(|read| read.to_bytes());
        assert_eq!(
            again.as_ref() == Some(&invitation.to_bytes()),
            bytes.starts_with(&invitation.to_bytes())
        );
    }
}

/// Over TCP the system does not say which user it is.
#[test]
fn a_guest_of_the_masters_host_comes_over_tcp_only_with_a_secret() {
    for secret in ["", "shared"] {
        let network = Network { secret: secret.into(), ..Network::default() };
        let address = connection::listen(&std::net::SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let address = connection::local_address(address.unwrap()).unwrap();
        let venue = Venue::Address("127.0.0.1", address.port());
        let _master = Master::open(venue, &network, PATIENCE).unwrap();
        let mut guest = Connection::dial(&address).unwrap();
        let Some(FromMaster::Challenge { nonce, .. }) = hear(&mut guest) else {
            panic!("no challenge")
        };
        guest.send(&hello(&network, nonce));
        match hear(&mut guest).unwrap() {
            FromMaster::WrongDoor => assert_eq!(secret, ""),
            FromMaster::Welcome(_) => assert_eq!(secret, "shared"),
            other => panic!("{other:?}"),
        }
    }
}
