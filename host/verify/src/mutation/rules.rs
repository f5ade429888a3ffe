//! Breaks each rule of a card's channels and of a CPU's shared memory, and times the signatures.

use oxccl_device::fabric::REVERSE;
use oxccl_shared::DeviceType::{A2, A3, Ascend950, Cpu};
use oxccl_shared::Operation::{
    AllGather, AllReduce, BatchSendReceive, Broadcast, ReduceScatter, Scatter,
};
use oxccl_shared::{Algorithm, DeviceType, Operation};
use rustc_hash::FxHashMap;

use crate::replay::Replay;
use crate::task::{Space, Task, Wire};
use crate::{Case, Cluster, Recording, RoutedCase, Rule, Site};

fn cluster(device_type: DeviceType, servers: u32, members: u32) -> Cluster {
    let sites = (0..servers * members).map(|rank| Site { module: rank / members, superpod: 0 });
    Cluster::new(device_type, sites.collect())
}

/// A short call that passes.
fn record(cluster: &Cluster, operation: Operation) -> Recording {
    let call = RoutedCase::flat(Case::new(operation, cluster.size(), 256), Algorithm::MESH);
    Recording::new(cluster, &[call]).and_then(|it| it.check().map(|()| it)).unwrap()
}

fn edit(mut recording: Recording, change: impl Fn(Task) -> Task) -> Recording {
    let lanes = recording.programs.iter_mut().flat_map(|program| &mut program.lanes);
    lanes.flat_map(|lane| &mut lane.tasks).for_each(|task| *task = change(*task));
    recording
}

/// `recording`, with each channel's notify as `change` gives it, or left out.
fn rewire(recording: Recording, change: impl Fn(u8, u32) -> Option<(u8, u32)>) -> Recording {
    edit(recording, |task| {
        let (make, peer, rail, index): (fn(Wire, u32) -> Task, _, _, _) = match task {
            Task::Record(Wire::Channel { peer, rail }, index) => (Task::Record, peer, rail, index),
            Task::Wait(Wire::Channel { peer, rail }, index) => (Task::Wait, peer, rail, index),
            other => return other,
        };
        change(rail, index)
            .map_or(Task::Empty, |(rail, index)| make(Wire::Channel { peer, rail }, index))
    })
}

#[track_caller]
fn breaks(recording: &Recording, rule: Rule, message: &str) {
    let finding = recording.check().unwrap_err();
    assert!(finding.rule == rule && finding.message.contains(message), "{finding}");
}

#[test]
fn two_threads_may_not_share_a_ring() {
    let batch = record(&cluster(Ascend950, 1, 2), BatchSendReceive);
    let moved = edit(batch, |task| match task {
        Task::Move(task, REVERSE) => Task::Move(task, 0),
        other => other,
    });
    breaks(&rewire(moved, |_, index| Some((0, index))), Rule::RingOrder, "share a ring");
}

#[test]
fn only_notify_1_follows_a_transfer_over_ub() {
    let renumbered = |device_type| {
        rewire(record(&cluster(device_type, 1, 2), AllGather), |rail, index| {
            Some((rail, 2 * index))
        })
    };
    breaks(&renumbered(Ascend950), Rule::RingOrder, "only notify 1");
    renumbered(A3).check().unwrap();
}

#[test]
fn a_write_over_roce_must_be_answered() {
    let pushed = record(&cluster(A2, 2, 1), AllGather);
    let unanswered = rewire(pushed, |rail, index| (index != 2).then_some((rail, index)));
    breaks(&unanswered, Rule::Conflict, "staging buffer");
}

#[test]
fn nothing_is_read_over_roce() {
    let mut pulled = record(&cluster(A2, 1, 2), AllReduce);
    pulled.cluster = cluster(A2, 2, 1);
    let finding = pulled.check().unwrap_err();
    assert!(finding.message.contains("over RoCE"), "{finding}");
}

#[test]
fn a_signature_must_arrive_and_agree() {
    let mut changed = record(&cluster(A2, 1, 2), AllGather);
    let mut unfetched = changed.clone();
    changed.programs[1].signatures[0].signature.count += 1;
    breaks(&changed, Rule::Mismatch, "rank 1's signature");

    let lane = &mut unfetched.programs[0].lanes[0];
    let is_signing = |&task: &Task| matches!(task, Task::Move(task, _) if !lane.moves_data(task));
    let fetch = lane.tasks.iter().rposition(is_signing).unwrap();
    lane.tasks[fetch] = Task::Empty;
    breaks(&unfetched, Rule::Mismatch, "rank 1's signature");
}

#[test]
fn a_one_way_flow_spends_its_eager_buffers_and_then_settles_for_its_slots() {
    let call = RoutedCase::flat(Case::new(Scatter, 2, 1024), Algorithm::MESH);
    let flow = Recording::new(&cluster(Cpu, 1, 2), &vec![call; 4]).unwrap();
    flow.check().unwrap();
    let lane = &flow.programs[0].lanes[0];
    let reuses = lane.tasks.iter().filter_map(|&task| match task {
        Task::Move(task, _) => match lane.targets(task)[0].area {
            Space::Eager { .. } => Some("eager"),
            area => (area == Space::Staging).then_some("slot"),
        },
        Task::Settle { .. } | Task::Reclaim { .. } => Some("wait"),
        _ => None,
    });
    assert_eq!(Vec::from_iter(reuses), ["eager", "eager", "slot", "wait", "slot"]);

    let skip = |task| if matches!(task, Task::Settle { .. }) { Task::Empty } else { task };
    breaks(&edit(flow, skip), Rule::Conflict, "rank 0's staging buffer");
}

#[test]
fn a_cpus_messages_and_collectives_do_not_wait_for_each_other() {
    let call = |operation, algorithm| RoutedCase::flat(Case::new(operation, 4, 1024), algorithm);
    let pair = [call(Broadcast, Algorithm::NHR), call(BatchSendReceive, Algorithm::MESH)];
    let cluster = Cluster { eager_bytes: 0, ..cluster(Cpu, 1, 4) };
    Recording::new(&cluster, &[pair.clone(), pair].concat()).unwrap().check().unwrap();
}

/// Seconds of the longest chain of tasks, if each takes the 2 µs that Huawei gives for a 950.
fn chain_seconds(recording: &Recording) -> f64 {
    let (mut replay, mut ends) = (Replay::new(recording), FxHashMap::default());
    let mut latest = recording.per_lane(0);
    while let Some(lane) = replay.next_lane() {
        while let Some(ran) = replay.step(lane).unwrap() {
            let start = ran.cause.map_or(0, |cause| ends[&cause]).max(latest[lane]);
            latest[lane] = start + u32::from(ran.task != Task::Empty);
            ends.insert(ran.at, latest[lane]);
        }
    }
    2e-6 * f64::from(ends.into_values().max().unwrap())
}

#[test]
fn signatures_add_under_5_percent_to_a_short_call() {
    // The least that Huawei gives for a whole call on the AICPU, with its launch.
    const CALL_SECONDS: f64 = 500e-6;
    for (device_type, servers, members) in
        [(Ascend950, 1, 2), (Ascend950, 1, 8), (A2, 8, 1), (A3, 1, 16)]
    {
        for operation in [AllReduce, AllGather, ReduceScatter, Broadcast] {
            let signed = record(&cluster(device_type, servers, members), operation);
            let mut bare = signed.clone();
            for lane in bare.programs.iter_mut().flat_map(|program| &mut program.lanes) {
                let is_signing =
                    |task| matches!(task, Task::Move(task, _) if !lane.moves_data(task));
                lane.tasks = lane
                    .tasks
                    .iter()
                    .map(|&task| if is_signing(task) { Task::Empty } else { task })
                    .collect();
            }
            let [with, without] = [&signed, &bare].map(chain_seconds);
            println!(
                "{operation} on {servers}x{members} {device_type}: {with:.6} s, or {without:.6} s"
            );
            assert!(without < with && with - without < 0.05 * CALL_SECONDS);
        }
    }
}
