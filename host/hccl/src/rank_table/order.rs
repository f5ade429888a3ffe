//! Puts ranks and names into the one order that every spelling of a table shares.

use std::collections::HashMap;
use std::fmt::Display;

use super::RankTableErrorKind::BadValue;
use super::{RankInfo, RankTable, RankTableError, Result};

/// Names, numbered as they first appear.
#[derive(Default)]
pub(super) struct Names(HashMap<String, u32>);

impl Names {
    pub fn find(&self, name: &str) -> Option<u32> {
        self.0.get(name).copied()
    }

    pub fn number(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let number = self.0.len() as u32;
            self.0.insert(name.to_owned(), number);
            number
        })
    }

    /// Numbers the names anew as they first appear in `uses`, which it rewrites, and lists them.
    fn renumber<'a>(self, uses: impl Iterator<Item = &'a mut u32>) -> Vec<String> {
        let mut old = vec![(String::new(), None); self.0.len()];
        for (name, number) in self.0 {
            old[number as usize].0 = name;
        }
        let mut names = Vec::with_capacity(old.len());
        for number in uses {
            let (name, new) = &mut old[*number as usize];
            *number = *new.get_or_insert_with(|| {
                names.push(std::mem::take(name));
                names.len() as u32 - 1
            });
        }
        names
    }
}

/// A rank as the file lists it. `P` displays as the path of its `rank_id`.
pub(super) struct Listed<P> {
    pub rank: u32,
    pub path: P,
    pub info: RankInfo,
}

impl<P: Display> Listed<P> {
    pub fn bad(&self, expected: impl Display) -> RankTableError {
        RankTableError::new(BadValue, &self.path, &self.rank.to_string(), expected)
    }
}

/// Sorts by rank, and checks that the ranks are exactly 0 to N - 1.
pub(super) fn sort<P: Display>(listed: &mut [Listed<P>]) -> Result<()> {
    let count = listed.len();
    if let Some(beyond) = listed.iter().find(|one| one.rank as usize >= count) {
        return Err(beyond.bad(format_args!("a rank below {count}, the number of ranks listed")));
    }
    listed.sort_by_key(|one| one.rank);
    match listed.windows(2).find(|pair| pair[0].rank == pair[1].rank) {
        Some([first, again]) => Err(again.bad(format_args!("a rank other than {}", first.path))),
        _ => Ok(()),
    }
}

/// The table of ranks that [`sort`] has passed.
pub(super) fn table<P>(listed: Vec<Listed<P>>, servers: Names, pods: Names) -> RankTable {
    let mut ranks: Vec<_> = listed.into_iter().map(|one| one.info).collect();
    let servers = servers.renumber(ranks.iter_mut().map(|rank| &mut rank.server));
    let pods = pods.renumber(ranks.iter_mut().filter_map(|rank| rank.pod.as_mut()));
    RankTable { ranks, servers, pods }
}
