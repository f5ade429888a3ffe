//! A case's real data, and the plain reference for its result.
//!
//! Every element depends on the seed, the rank, the buffer and its position, so any rank can work
//! out what it should have received, and no misplaced element goes unseen.

use oxccl_shared::{Operation, Rank};

use super::{BufferRange, Case, Origin, OutputRun, Rounding};
use crate::value::{self, Bits};

impl Case {
    #[inline(always)]
    fn initial(&self, rank: Rank, memory: usize, index: u64) -> Bits {
        let position =
            (u64::from(rank) << 49 | (memory as u64) << 48 | index) ^ self.seed.rotate_right(20);
        let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise = mix(mix(position.wrapping_add(0x5851_f42d)));
        match self.rounding {
            Rounding::Never => value::whole(self.data_type, self.op, noise ^ noise >> 32),
            _ => value::sample(self.data_type, noise ^ noise >> 32),
        }
    }

    /// Fills `rank`'s memories, of the layout's lengths, as they are before the call.
    pub fn fill(&self, rank: Rank, memories: [&mut [u8]; 2]) {
        for (memory, bytes) in memories.into_iter().enumerate() {
            for (index, element) in
                (0..).zip(bytes.chunks_exact_mut(self.data_type.size() as usize))
            {
                value::write(element, self.initial(rank, memory, index));
            }
        }
    }

    /// Checks every element of `rank`'s memories after the call: those written, and those not.
    pub fn check(&self, rank: Rank, memories: [&[u8]; 2]) -> Result<(), String> {
        let (unit, output) = (self.data_type.size(), self.layout(rank).output);
        let origins: Vec<BufferRange> =
            (0..self.size)
                .map(|from| self.layout(from))
                .map(|layout| {
                    if self.operation == Operation::Broadcast {
                        layout.output
                    } else {
                        layout.input
                    }
                })
                .collect();
        let start = |region: &BufferRange| region.bytes.start as u64 / unit;
        let mut runs = self.runs(rank);
        runs.sort_by_key(|run| run.block.displacement);

        for (memory, bytes) in memories.into_iter().enumerate() {
            let mut runs = runs.iter().filter(|_| memory == output.memory).peekable();
            for (index, element) in (0..).zip(bytes.chunks_exact(unit as usize)) {
                let first = |run: &OutputRun| start(&output) + run.block.displacement;
                while runs.next_if(|run| index >= first(run) + run.block.count).is_some() {}
                let expected = match runs.peek().filter(|run| index >= first(run)) {
                    Some(run) => {
                        let sources = match run.origin {
                            Origin::One(from) => from..from + 1,
                            Origin::All => 0..self.size,
                        };
                        self.combine(sources.map(|from| {
                            let origin = &origins[from as usize];
                            self.initial(
                                from,
                                origin.memory,
                                start(origin) + run.position + index - first(run),
                            )
                        }))
                    }
                    None => self.initial(rank, memory, index),
                };
                let found = value::read(element);
                if found != expected {
                    let name = if memory == output.memory { "output" } else { "input" };
                    return Err(format!(
                        "rank {rank}: element {index} of the {name} is {found:#x}, not {expected:#x}"
                    ));
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn combine(&self, mut values: impl ExactSizeIterator<Item = Bits>) -> Bits {
        let (data_type, op) = (self.data_type, self.op);
        match self.rounding {
            _ if !self.operation.shape().reduces => values.next().unwrap_or_default(),
            Rounding::EachStep if !op.needs_strict_order() => values
                .reduce(|a, b| value::reduce(data_type, op, [a, b].into_iter()))
                .unwrap_or_default(),
            _ => value::reduce(data_type, op, values),
        }
    }
}

#[cfg(test)]
mod tests {
    use oxccl_shared::DataType;

    use super::*;

    fn memories(case: &Case, rank: Rank) -> [Vec<u8>; 2] {
        let [mut first, mut second] = case.layout(rank).memories.map(|bytes| vec![0; bytes]);
        case.fill(rank, [&mut first, &mut second]);
        [first, second]
    }

    #[test]
    fn only_the_right_result_passes() {
        let case = Case { data_type: DataType::Uint8, ..Case::new(Operation::AllReduce, 2, 5) };
        let ([mut input, untouched], [other, _]) = (memories(&case, 0), memories(&case, 1));
        let mut sum: Vec<u8> = input.iter().zip(&other).map(|(a, b)| a.wrapping_add(*b)).collect();
        assert_eq!(case.check(0, [&input, &sum]), Ok(()));
        assert!(case.check(0, [&input, &untouched]).is_err());
        input[1] ^= 1;
        assert!(case.check(0, [&input, &sum]).unwrap_err().contains("element 1 of the input"));
        input[1] ^= 1;
        sum.swap(3, 4);
        assert!(case.check(0, [&input, &sum]).unwrap_err().contains("element 3 of the output"));
    }
}
