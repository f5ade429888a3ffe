//! Schedules against worked examples, and the registry's rules.

use oxccl_device::registry::{self, Template};
use oxccl_device::schedule::*;
use oxccl_device::upstream::{BinaryBlock, links};
use oxccl_device::{Leg, outline};
use oxccl_shared::{Algorithm, GroupRange, Operation, Route, Status};

fn linked(schedule: &dyn Schedule, size: u32, root: u32) -> Vec<Vec<u32>> {
    let of = |rank| {
        let peers = links(schedule, Group::new(rank, size, root));
        peers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    };
    (0..size).map(of).collect()
}

/// Each step's sends, as `from>to:slices`.
fn sends(schedule: &dyn Schedule, size: u32, root: u32) -> Vec<String> {
    let step = |step| {
        let of = |rank| {
            let sends = schedule.exchange(Group::new(rank, size, root), step).sends;
            sends.into_iter().flat_map(Strand::iter).map(move |Transfer { peer, slices }| {
                format!(
                    "{rank}>{peer}:{}",
                    slices.iter().map(|s| s.to_string()).collect::<String>()
                )
            })
        };
        (0..size).flat_map(of).collect::<Vec<_>>().join(" ")
    };
    (0..schedule.steps(Group::new(0, size, root))).map(step).collect()
}

#[test]
fn halving_doubling_keeps_the_root_in_its_block() {
    let schedule = &HalvingDoubling::ReduceScatter;
    assert_eq!(linked(schedule, 3, 0), [vec![1, 2], vec![0], vec![0]]);
    assert_eq!(linked(schedule, 3, 1), [vec![1], vec![0, 2], vec![1]]);
    assert_eq!(linked(schedule, 6, 3)[3], [1, 2, 5]);
}

#[test]
fn binary_blocks_link_the_last_block_too() {
    assert_eq!(linked(&BinaryBlock, 4, 0), [[1, 2], [0, 3], [0, 3], [1, 2]]);
    assert_eq!(linked(&BinaryBlock, 7, 0)[4..], [vec![0, 1, 5, 6], vec![2, 3, 4, 6], vec![4, 5]]);
}

#[test]
fn a_binomial_scatter_sends_no_slice_twice() {
    assert_eq!(sends(&Binomial::Forwards, 7, 0), ["0>1:135", "0>2:26 1>3:3", "0>4:4 1>5:5 2>6:6"]);
    assert_eq!(sends(&Binomial::Backwards, 3, 1), ["1>0:0", "1>2:2"]);
}

#[test]
fn a_ring_scatters_the_farthest_slice_first() {
    assert_eq!(sends(&Ring::Scatter, 4, 1), ["1>2:0", "1>2:3 2>3:0", "1>2:2 2>3:3 3>0:0"]);
}

#[test]
fn packed_nhr_moves_the_same_slices_from_other_places() {
    let places = |size| (0..size).map(|slice| PackedNhr::place(size, slice)).collect::<Vec<_>>();
    assert_eq!(places(6), [0, 3, 1, 4, 2, 5]);
    assert_eq!(places(10), [0, 5, 3, 8, 1, 6, 4, 9, 2, 7]);
    for size in 1..=70 {
        for (rank, step) in (0..size).flat_map(|rank| (0..7).map(move |step| (rank, step))) {
            let group = Group::new(rank, size, 0);
            if step < Nhr.steps(group) {
                let sent = |schedule: &dyn Schedule| {
                    schedule.exchange(group, step).sends[0].first.slices.iter()
                };
                let mut plain: Vec<_> =
                    sent(&Nhr).map(|slice| PackedNhr::place(size, slice)).collect();
                let mut packed: Vec<_> = sent(&PackedNhr).collect();
                plain.sort();
                packed.sort();
                assert_eq!(plain, packed, "{group:?}, step {step}");
            }
        }
    }
}

#[test]
fn an_outline_gives_each_level_its_share() {
    use Operation::{AllGather, AllReduce, ReduceScatter};
    let summary =
        |leg: Leg| (leg.level, leg.operation, leg.cost.steps, leg.cost.link, leg.cost.port);
    let route = Route::new([4, 1, 8], [Algorithm::MESH, Algorithm::STAR, Algorithm::NHR]);
    let legs: Vec<_> = outline(AllReduce, &route, &[]).unwrap().map(summary).collect();
    let (inside, between) = (0.75, 0.25 * 0.875);
    assert_eq!(
        legs,
        [
            (0, ReduceScatter, 1, 0.25, inside),
            (2, ReduceScatter, 3, between, between),
            (2, AllGather, 3, between, between),
            (0, AllGather, 1, 0.25, inside),
        ]
    );
    let below = Route::new([4, 2, 1], [Algorithm::TREE, Algorithm::RING, Algorithm::RING]);
    assert_eq!(outline(AllReduce, &below, &[]).err(), Some(Status::NotSupported));
    let gap = [GroupRange { first: 0, size: 1 }, GroupRange { first: 2, size: 2 }];
    assert_eq!(outline(AllReduce, &route, &gap).err(), Some(Status::Parameter));
}

/// Against the definition: the distinct bounds that lie in the smallest group's first share.
#[test]
fn unequal_groups_take_a_turn_for_each_piece() {
    let most_lopsided = [vec![8192], vec![1; 8192]].concat();
    let all_sizes = Vec::from_iter(1..=180);
    for sizes in [&[4, 4][..], &[3, 5], &[2, 7, 12], &[6, 10, 15], &most_lopsided, &all_sizes] {
        let smallest = sizes.iter().min().unwrap();
        let bounds = sizes.iter().flat_map(|&size: &u32| {
            let owned = (0..size).filter(move |member| member * smallest < size);
            owned.map(move |member| (f64::from(member) / f64::from(size)).to_bits())
        });
        let groups = sizes.iter().scan(0, |end, &size| {
            *end += size;
            Some(GroupRange { first: *end - size, size })
        });
        let route = Route::new([1; 3], [Algorithm::RING; 3]);
        let legs = outline(Operation::ReduceScatter, &route, &Vec::from_iter(groups)).unwrap();
        let pieces = std::collections::BTreeSet::from_iter(bounds).len();
        assert_eq!(legs.last().unwrap().cost.steps as usize, pieces * (sizes.len() - 1));
    }
}

#[test]
fn only_free_custom_ids_and_names_register() {
    let register =
        |id, name| registry::register(Box::leak(Box::new(Template::new(Algorithm(id), name))));
    for id in [0, 15, 999, 2000] {
        assert_eq!(register(id, "outside"), Err(Status::Internal));
    }
    assert!(registry::find(Algorithm(1000)).is_none());
    assert_eq!((register(1000, "first"), register(1999, "last")), (Ok(()), Ok(())));
    assert_eq!(registry::named("LAST").map(|template| template.id), Some(Algorithm(1999)));
    for (id, name) in [(1000, "again"), (1001, "First"), (1001, "ring")] {
        assert_eq!(register(id, name), Err(Status::Internal));
    }
    let refused =
        (1001..1999).find_map(|id| Some((id, register(id, id.to_string().leak()).err()?)));
    assert_eq!(refused, Some((999 + registry::MAX_CUSTOM as u32, Status::Unavailable)));
}
