//! Launches that no host makes: tasks written by hand, calls left uncut, and batches taken apart.

use oxccl_device::lowering::Primitive::{ChannelRecord, ChannelWait, Empty, Transfer};
use oxccl_device::lowering::{Primitive, Queues, Way};
use oxccl_shared::DeviceType::{A2, A3, Ascend950};
use oxccl_shared::chip::QUEUE_DEPTH;
use oxccl_shared::{Algorithm, Direction, Item};

use super::queued::Recorder;
use super::*;
use crate::Site;

/// Ranks in modules of `members`. Between modules an A2 has RoCE, and within one HCCS.
fn cluster(device_type: DeviceType, size: u32, members: u32) -> Cluster {
    let sites = (0..size).map(|rank| Site { module: rank / members, superpod: 0 });
    Cluster { is_signed: false, ..Cluster::new(device_type, sites.collect()) }
}

/// Checks the main threads' `tasks`, as a reduction of `count` floats to rank 0.
fn script(cluster: &Cluster, count: usize, tasks: [&[Primitive]; 2]) -> Checked {
    let case = Case::new(Operation::Reduce, 2, count);
    let call = RoutedCase::flat(case, Algorithm::MESH);
    let recording = Recording::of(cluster, &[call], |_, writer| {
        let tasks = tasks[writer.rank as usize];
        let mut recorder = Recorder::new(cluster.chip().unwrap(), &case, writer);
        tasks.iter().try_for_each(|&task| recorder.push(0, task))
    });
    recording?.check()
}

fn rule(verdict: Checked) -> Option<Rule> {
    verdict.err().map(|finding| finding.rule)
}

#[test]
fn each_record_needs_a_wait_and_each_wait_a_record() {
    let verdict = |tasks| rule(script(&cluster(A2, 2, 2), 0, [tasks, &[]]));
    assert_eq!(verdict(&[ChannelRecord(1, 0); 2]), Some(Rule::DoubleRecord));
    assert_eq!(verdict(&[ChannelRecord(1, 0)]), Some(Rule::LeftOver));
    assert_eq!(verdict(&[ChannelWait(1, 0)]), Some(Rule::Deadlock));
    assert_eq!(verdict(&[ChannelRecord(1, 3)]), Some(Rule::Unsupported));
}

#[test]
fn a_channel_reaches_only_what_its_protocol_allows() {
    let [input, output] = [0, 1].map(|memory| address(0, Space::User { call: 0, memory }));
    let [own, peers] = [0, 1].map(|rank| address(rank, Space::Staging));
    // Rank 1 stages its input, and rank 0 makes one transfer between two handshakes.
    let verdict = |members, count, way, target, source, reduction| {
        let (way, bytes): (Way, _) = (way, 4 * count as u64);
        let copy =
            |target| Transfer { way: Way::Local, target, source: input, bytes, reduction: None };
        let tried = Transfer { way, target, source, bytes: 8, reduction };
        let first =
            [copy(output), ChannelWait(1, 0), tried, ChannelRecord(1, 1), ChannelWait(1, 2)];
        let second = [copy(peers), ChannelRecord(0, 0), ChannelWait(0, 1), ChannelRecord(0, 2)];
        rule(script(&cluster(A2, 2, members), count, [&first, &second]))
    };
    let (hccs, roce, read, write) = (2, 1, Way::Read(1), Way::Write(1));
    let sum = Some((oxccl_shared::DataType::Fp32, oxccl_shared::ReduceOp::Sum));
    assert_eq!(verdict(hccs, 2, read, output, peers, sum), None);
    assert_eq!(verdict(roce, 0, write, peers, own, None), None);
    assert_eq!(verdict(hccs, 2, read, output, input, None), Some(Rule::OutOfRange));
    assert_eq!(verdict(roce, 2, write, peers, input, None), Some(Rule::OutOfRange));
    assert_eq!(verdict(roce, 0, read, own, peers, None), Some(Rule::Unsupported));
}

#[test]
fn only_a_950_may_overfill_a_queue_in_one_launch() {
    // The main thread also waits for the caller's stream, and records for it.
    let (fits, overfills) = (&[Empty; QUEUE_DEPTH - 2], &[Empty; QUEUE_DEPTH - 1]);
    for (device_type, broken) in
        [(A2, Some(Rule::Unsupported)), (A3, Some(Rule::Unsupported)), (Ascend950, None)]
    {
        let cluster = cluster(device_type, 2, 2);
        assert_eq!(rule(script(&cluster, 0, [fits, &[]])), None);
        assert_eq!(rule(script(&cluster, 0, [overfills, &[]])), broken);
    }
}

#[test]
fn a_long_call_fits_an_a2_only_once_it_is_cut_into_launches() {
    let case = Case::new(Operation::AllGather, 2, 32 * QUEUE_DEPTH);
    let calls = [RoutedCase { chunk_bytes: 128, ..RoutedCase::flat(case, Algorithm::RING) }];
    let cluster = cluster(A2, 2, 2);
    Recording::new(&cluster, &calls).unwrap().check().unwrap();

    let uncut = Recording::of(&cluster, &calls, |call, writer| {
        let record = call.record(&call.param(&cluster, writer.rank, writer.bases()), &[]);
        let plan = Plan::new(record.as_bytes(), writer.resources)?;
        let mut recorder = Recorder::new(cluster.chip().unwrap(), &case, writer);
        executor::expand(&plan, &mut Lowering::new(&plan, &mut recorder)?)
    });
    let finding = uncut.unwrap_err().to_string();
    assert!(finding.contains("task 2049 of its launch, but a launch that overfills"), "{finding}");
}

#[test]
fn a_batch_serves_each_peer_when_that_peer_is_ready() {
    // Rank 0 lists rank 2 first, which is not ready until rank 1 has finished with rank 0.
    const PEERS: [[Rank; 3]; 3] = [[2, 0, 1], [0, 1, 2], [1, 2, 0]];
    let case = Case { density: 100, ..Case::new(Operation::BatchSendReceive, 3, 375) };
    let calls = [RoutedCase { chunk_bytes: 256, ..RoutedCase::flat(case, Algorithm::MESH) }];
    let cluster = Cluster { is_signed: true, ..cluster(A2, 3, 3) };
    let verdict = |batched: Option<Rank>| {
        let recording = Recording::of(&cluster, &calls, |call, writer| {
            let (rank, mut items) = (writer.rank, case.items(writer.rank, writer.bases()));
            let turn = |item: &Item| PEERS[rank as usize].iter().position(|&it| it == item.peer);
            // Of two ranks that launch their messages one by one, the lower sends first.
            items.sort_by_key(|it| {
                (turn(it), (it.direction == Direction::Send) == (it.peer < rank))
            });
            let param = call.param(&cluster, rank, writer.bases());
            let is_together =
                |a: &Item, b: &Item| batched == Some(rank) || (a.peer, b.peer) == (rank, rank);
            items.chunk_by(is_together).try_for_each(|items| {
                let mut record = match items {
                    [item] => call.message(&param, item),
                    _ => call.record(&param, items),
                };
                launch(&case, &mut record, writer)
            })
        });
        rule(recording.unwrap().check())
    };
    assert_eq!([Some(0), None].map(verdict), [None, Some(Rule::Deadlock)]);
}
