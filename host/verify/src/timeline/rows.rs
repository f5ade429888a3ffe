//! Chooses the ranks that a picture has room for.

use oxccl_shared::Rank;

use crate::Cluster;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Row {
    Rank(Rank),
    /// This many ranks that are left out.
    Gap(u32),
}

/// A cluster's ranks, module by module.
#[derive(Debug)]
pub(super) struct Rows {
    pub rows: Vec<Row>,
    /// By rank: its row, or that of the gap that stands for it.
    pub of_rank: Vec<usize>,
}

impl Rows {
    /// About `most` ranks: the first few of the first few modules of the first two super-pods, so
    /// that every level shows, and `root`.
    pub fn new(cluster: &Cluster, root: Rank, most: usize) -> Self {
        let site = |rank: Rank| cluster.sites[rank as usize];
        let mut order: Vec<Rank> = (0..cluster.size()).collect();
        order.sort_by_key(|&rank| (site(rank).superpod, site(rank).module));
        let pods: Vec<Vec<&[Rank]>> = order
            .chunk_by(|&a, &b| site(a).superpod == site(b).superpod)
            .map(|pod| pod.chunk_by(|&a, &b| site(a) == site(b)).collect())
            .collect();

        let in_a_pod = most / pods.len().min(2);
        let members = pods[0][0].len().min(in_a_pod / pods[0].len().min(2));
        let modules = in_a_pod / members;
        let chosen = pods
            .iter()
            .flat_map(|pod| pod.iter().take(modules))
            .flat_map(|module| module.iter().take(members));
        let mut is_shown = vec![order.len() <= most; order.len()];
        chosen.take(most).chain([&root]).for_each(|&rank| is_shown[rank as usize] = true);

        let (mut rows, mut of_rank) = (Vec::new(), vec![0; order.len()]);
        for rank in order {
            match rows.last_mut() {
                _ if is_shown[rank as usize] => rows.push(Row::Rank(rank)),
                Some(Row::Gap(count)) => *count += 1,
                _ => rows.push(Row::Gap(1)),
            }
            of_rank[rank as usize] = rows.len() - 1;
        }
        Self { rows, of_rank }
    }

    /// Each rank that is shown, after its row.
    pub fn ranks(&self) -> impl Iterator<Item = (usize, Rank)> {
        self.rows.iter().enumerate().filter_map(|(index, row)| match *row {
            Row::Rank(rank) => Some((index, rank)),
            Row::Gap(_) => None,
        })
    }
}
