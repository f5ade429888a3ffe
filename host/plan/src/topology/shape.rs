//! Topologies as text.

use std::fmt;
use std::iter::repeat_n;
use std::str::FromStr;

use super::Topology;
use crate::refuse;
use crate::{Error, Result};

/// Some servers that are alike, and the ranks in each of their modules.
type Servers = (usize, Vec<usize>);

fn number(text: &str) -> Option<usize> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // A number that overflows is past the limit on ranks, like any other large number.
    is_digits.then(|| text.parse().unwrap_or(usize::MAX)).filter(|&number| number > 0)
}

fn servers(text: &str) -> Option<Servers> {
    let (count, modules) = text.split_once('x').unwrap_or(("1", text));
    Some((number(count)?, modules.split(':').map(number).collect::<Option<_>>()?))
}

fn pods(text: &str) -> Option<Vec<(usize, Vec<Servers>)>> {
    if text.matches('x').count() == 2 && !text.contains(['+', '/']) {
        let (count, pod) = text.split_once('x')?;
        return Some(vec![(number(count)?, vec![servers(pod)?])]);
    }
    text.split('/')
        .map(|pod| Some((1, pod.split('+').map(servers).collect::<Option<_>>()?)))
        .collect()
}

/// Each item repeated by its count, with the copies numbered from 0.
fn unroll<T>(items: &[(usize, T)]) -> impl Iterator<Item = (usize, &T)> {
    items.iter().flat_map(|(count, item)| repeat_n(item, *count)).enumerate()
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(pods) = pods(text.trim()) else {
            refuse!(
                "topology",
                "is {text:?}, not a shape of positive numbers such as 8, 2x8, 2x4x8, 3+5 or 2+3/4+5"
            );
        };
        // The ranks are made one by one, so a huge shape stops at the limit.
        Self::of_modules(unroll(&pods).flat_map(|(pod, servers)| {
            unroll(servers).flat_map(move |(server, modules)| {
                let modules = modules.iter().enumerate();
                modules.flat_map(move |(module, &ranks)| repeat_n((pod, server, module), ranks))
            })
        }))
    }
}

/// The shape, which leaves out how the ranks are numbered.
impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = |ranks| {
            let modules = self.runs(ranks, |at| at.module);
            modules.map(|module| module.len().to_string()).collect::<Vec<_>>().join(":")
        };
        let pod = |ranks| {
            let servers: Vec<String> = self.runs(ranks, |at| at.server).map(server).collect();
            let is_alone = servers.iter().all(|other| *other == servers[0]);
            let term = |run: &[String]| match run {
                [one] if !is_alone => one.clone(),
                _ => format!("{}x{}", run.len(), run[0]),
            };
            servers.chunk_by(String::eq).map(term).collect::<Vec<_>>().join("+")
        };
        let pods: Vec<String> = self.pods().map(pod).collect();
        if pods.len() > 1 && pods.iter().all(|pod| *pod == pods[0] && !pod.contains('+')) {
            return f.pad(&format!("{}x{}", pods.len(), pods[0]));
        }
        f.pad(&pods.join("/"))
    }
}
