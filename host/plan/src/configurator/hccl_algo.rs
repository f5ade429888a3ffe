//! The documented grammar of `HCCL_ALGO`, which a communicator's `hcclAlgo` shares.

use std::str::FromStr;

use super::Name;
use crate::refuse;
use crate::{Error, Operation, Result};

const OPERATORS: [(&str, &[Operation]); 12] = [
    ("allreduce", &[Operation::AllReduce]),
    ("reduce", &[Operation::Reduce]),
    ("broadcast", &[Operation::Broadcast]),
    ("allgather", &[Operation::AllGather, Operation::AllGatherV]),
    ("reducescatter", &[Operation::ReduceScatter, Operation::ReduceScatterV]),
    ("scatter", &[Operation::Scatter]),
    ("alltoall", &[Operation::AllToAll, Operation::AllToAllV]),
    ("send", &[Operation::Send]),
    ("receive", &[Operation::Receive]),
    ("gather", &[Operation::Gather]),
    ("sendrecv", &[Operation::BatchSendReceive]),
    ("others", &[]),
];
const LEVELS: [&str; 4] = ["level0", "level1", "level2", "level3"];

/// The operations that an entry is for.
#[derive(Clone, Debug, Eq, PartialEq)]
enum EntryScope {
    Global,
    Only(&'static [Operation]),
    Others,
}

/// A value of `HCCL_ALGO`: either `levels`, or `operator=levels` items joined by `/`, where
/// `levels` is `levelK:name` items joined by `;`. Spaces are dropped, and empty text asks nothing.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct HcclAlgo {
    /// An operation takes the first entry whose scope includes it.
    entries: Vec<(EntryScope, [Name; 3])>,
}

impl HcclAlgo {
    /// As [`str::parse`], but the error only says what was expected.
    pub fn read(text: &str) -> Result<Self, &'static str> {
        let text: String = text.split_whitespace().collect();
        if text.is_empty() {
            return Ok(Self::default());
        }
        if !text.contains(['=', '/']) {
            return Ok(Self { entries: vec![(EntryScope::Global, levels(&text)?)] });
        }
        let mut entries = Vec::new();
        for item in text.split('/') {
            let (operator, text) =
                item.split_once('=').ok_or("operator=levels in every item that / separates")?;
            let (_, operations) = OPERATORS.iter().find(|(name, _)| *name == operator).ok_or(
                "an operator among allreduce, reduce, broadcast, allgather, reducescatter, \
                 scatter, alltoall, send, receive, gather, sendrecv and others",
            )?;
            let scope = if operations.is_empty() {
                EntryScope::Others
            } else {
                EntryScope::Only(operations)
            };
            if entries.iter().any(|(seen, _)| *seen == scope) {
                return Err("each operator at most once");
            }
            match levels(text)? {
                [Name::Null, ..] => return Err("a name other than null for an operator's level0"),
                names => entries.push((scope, names)),
            }
        }
        entries.sort_by_key(|(scope, _)| *scope == EntryScope::Others);
        Ok(Self { entries })
    }

    /// This value, and `fallback` for the operations that it leaves out. That is how a
    /// communicator's own setting beats the variable.
    #[must_use]
    pub fn or(mut self, fallback: Self) -> Self {
        self.entries.extend(fallback.entries);
        self
    }

    /// What it asks of levels 0 to 2 of `operation`, or of the communicator as a whole.
    pub fn levels(&self, operation: Option<Operation>) -> [Name; 3] {
        let applies = |scope: &EntryScope| match scope {
            EntryScope::Global => true,
            EntryScope::Only(operations) => operation.is_some_and(|one| operations.contains(&one)),
            EntryScope::Others => operation.is_some(),
        };
        self.entries.iter().find(|entry| applies(&entry.0)).map_or([Name::Default; 3], |e| e.1)
    }
}

impl FromStr for HcclAlgo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text)
            .or_else(|expected| refuse!("HCCL_ALGO", "is {text:?}; expected {expected}"))
    }
}

/// Level 3 is checked and dropped, since no layout has one.
fn levels(text: &str) -> Result<[Name; 3], &'static str> {
    let mut names = [None; LEVELS.len()];
    for item in text.split(';') {
        let (level, name) = item
            .split_once(':')
            .and_then(|(level, name)| Some((LEVELS.iter().position(|one| *one == level)?, name)))
            .ok_or("levelK:name items joined by ; with K from 0 to 3")?;
        if names[level].is_some() {
            return Err("each level at most once");
        }
        names[level] = Some(name.parse().or(Err(
            "an algorithm among NA, null, ring, pipeline, fullmesh, H-D_R, pairwise, NHR, NHR_V1, \
             AHC, AHC_BROKE and NB",
        ))?);
    }
    Ok([0, 1, 2].map(|level| names[level].unwrap_or(Name::Default)))
}
