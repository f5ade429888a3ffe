//! A case, the route that it takes, and what is promised of its result.

use oxccl_device::{Cutter, Plan, registry};
use oxccl_shared::{
    Algorithm, Block, DeviceType, Direction, GroupRange, Item, Modes, OpParam, Operation,
    ParamView, Rank, RankMapEntry, Route, Stage, Status, chip,
};
use zerocopy::IntoBytes;

use crate::Cluster;
use crate::case::{Case, CaseBuffers, Origin, OutputRun};

/// A [`Case`], with the route and the options that a host would give the kernel for it.
#[derive(Clone, Debug)]
pub struct RoutedCase {
    /// The operation and its buffers.
    pub case: Case,
    /// Its levels and algorithms. Its counts of slices, rank map entries and groups are ignored:
    /// the lists below give them.
    pub route: Route,
    /// An all-reduce's own slices: none, or one a rank.
    pub slices: Vec<Block>,
    /// The order of the ranks: none, or an entry a rank.
    pub rank_map: Vec<RankMapEntry>,
    /// The groups, if they are unequal.
    pub groups: Vec<GroupRange>,
    /// The most bytes of one transfer that move at a time.
    pub chunk_bytes: u64,
    /// The fewest bytes that are read straight from a mapped buffer.
    pub direct_bytes: u64,
    /// On CPUs, rank `r`'s input is mapped if bit `2r` is set and its output if bit `2r + 1` is,
    /// modulo 64. In place, the input's bit stands for both.
    pub mapped: u64,
    /// Whether the call ends in a barrier.
    pub has_barrier: bool,
    /// Whether a card may reduce as it reads. Otherwise operands land first.
    pub reduces_in_transit: bool,
    /// Whether a ring's batch is launched message by message, as it always is on CPUs.
    pub is_unbatched: bool,
    /// Whether each element must be reduced left to right in rank order, whatever the route.
    pub is_strict: bool,
}

impl RoutedCase {
    /// `case` on `route`, in the longest chunks that fit, with no buffer mapped.
    pub fn new(case: Case, route: Route) -> Self {
        Self {
            case,
            route,
            slices: Vec::new(),
            rank_map: Vec::new(),
            groups: Vec::new(),
            chunk_bytes: u64::MAX,
            direct_bytes: 0,
            mapped: 0,
            has_barrier: false,
            reduces_in_transit: false,
            is_unbatched: false,
            is_strict: false,
        }
    }

    /// `case` on one level that runs `algorithm`.
    pub fn flat(case: Case, algorithm: Algorithm) -> Self {
        Self::new(case, Route::flat(case.size, algorithm))
    }

    /// What the kernel does in `phase`, for people.
    pub(crate) fn phase_name(&self, phase: u32) -> String {
        let operation = self.route.stage.of(self.case.operation);
        let legs = oxccl_device::outline(operation, &self.route, &self.groups);
        let Some(leg) = legs.ok().and_then(|mut legs| legs.nth(phase as usize)) else {
            return operation.to_string();
        };
        format!("{}: {} of {}", leg.operation, registry::name(leg.algorithm), leg.members)
    }

    /// Whether rank order was asked for, or is what the route is documented to give.
    pub(crate) fn promises_rank_order(&self) -> bool {
        let is_flat = self.route.sizes[0] == self.case.size && self.groups.is_empty();
        self.is_strict
            || (is_flat
                && self.rank_map.is_empty()
                && Algorithm::MESHES.contains(&self.route.algorithms[0]))
    }

    /// What each block of `rank`'s output is made from.
    pub(crate) fn runs(&self, rank: Rank) -> Vec<OutputRun> {
        let run = |owner, origin| {
            let block = self.slice(owner);
            OutputRun { block, origin, position: block.displacement }
        };
        match self.route.stage {
            Stage::Whole if self.slices.is_empty() => self.case.runs(rank),
            Stage::Whole => (0..self.case.size).map(|owner| run(owner, Origin::All)).collect(),
            Stage::ReduceScatter => vec![run(rank, Origin::All)],
            Stage::AllGather => {
                (0..self.case.size).map(|owner| run(owner, Origin::One(owner))).collect()
            }
        }
    }

    /// An all-reduce's slice. By default they are equal but for the last, and cut at 128 bytes.
    fn slice(&self, owner: Rank) -> Block {
        self.slices.get(owner as usize).copied().unwrap_or_else(|| {
            let (count, line) = (self.case.count as u64, 128 / self.case.data_type.size());
            let stride = count.div_ceil(self.case.size.into()).next_multiple_of(line);
            let [start, end] = [owner, owner + 1].map(|index| count.min(stride * u64::from(index)));
            Block { count: end - start, displacement: start }
        })
    }

    /// The call as the host describes it to the kernel of `rank`, whose memories are at `bases`.
    pub(crate) fn param(&self, cluster: &Cluster, rank: Rank, bases: [u64; 2]) -> OpParam {
        let (case, is_cpu) = (&self.case, cluster.device_type == DeviceType::Cpu);
        let is_mapped = |memory| is_cpu && self.mapped >> ((2 * rank + memory) % 64) & 1 == 1;
        let is_software =
            case.operation.shape().reduces && !chip::reduces_locally(case.data_type, case.op);
        let mut modes = Modes::empty();
        modes.set(Modes::NO_BARRIER, !self.has_barrier);
        modes.set(Modes::LOCAL_REDUCE, (is_software || !self.reduces_in_transit) && !is_cpu);
        modes.set(Modes::SIGNED, cluster.is_signed);
        modes.set(Modes::INPUT_MAPPED, is_mapped(0));
        modes.set(Modes::OUTPUT_MAPPED, is_mapped(u32::from(!case.in_place)));
        OpParam {
            device_type: cluster.device_type,
            modes,
            chunk_bytes: self.chunk_bytes,
            direct_bytes: self.direct_bytes,
            ..case.op_param(rank, self.route, bases)
        }
    }

    /// `param` as words, followed by its rank's tail of this call, and by a batch's `items`.
    pub fn record(&self, param: &OpParam, items: &[Item]) -> Vec<u64> {
        let CaseBuffers { input_blocks, output_blocks, .. } = &self.case.layout(param.rank);
        let (Self { slices, rank_map, groups, .. }, mut words) = (self, Vec::new());
        ParamView { param, input_blocks, output_blocks, slices, rank_map, groups, items }
            .write_words(&mut words);
        words
    }

    /// The record of one `item` of the batch `param`, as a lone send or receive.
    pub(crate) fn message(&self, param: &OpParam, item: &Item) -> Vec<u64> {
        let is_send = item.direction == Direction::Send;
        let lone = OpParam {
            operation: if is_send { Operation::Send } else { Operation::Receive },
            root: item.peer,
            count: item.bytes / param.data_type.size(),
            input: item.address,
            input_bytes: item.bytes,
            output: item.address,
            output_bytes: item.bytes,
            ..*param
        };
        self.record(&lone, &[])
    }

    /// The records that a host launches for `rank`, whose memories are at `bases`.
    pub(crate) fn records(
        &self,
        cluster: &Cluster,
        rank: Rank,
        bases: [u64; 2],
        resources: &[u8],
    ) -> Result<Vec<Vec<u64>>, Status> {
        let param = self.param(cluster, rank, bases);
        let whole = self.record(&param, &[]);
        if self.case.operation != Operation::BatchSendReceive {
            return Ok(vec![whole]);
        }
        let (mut items, mut records) = (self.case.items(rank, bases), Vec::new());
        if cluster.chip().is_none() || self.is_unbatched {
            // A lone send waits for its receiver, so every other rank receives first.
            items.sort_by_key(|item| (item.direction == Direction::Send) != rank.is_multiple_of(2));
            return Ok(items.iter().map(|item| self.message(&param, item)).collect());
        }
        let chunk_bytes = Plan::new(whole.as_bytes(), resources)?.chunk_bytes();
        let cutter = Cutter { rank, size: self.case.size, lanes: cluster.lanes, chunk_bytes };
        items.sort_by_key(|item| cutter.order(item));
        cutter.cut(&items, |items| records.push(self.record(&param, items)));
        Ok(records)
    }
}
