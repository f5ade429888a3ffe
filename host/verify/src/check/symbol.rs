//! What bytes hold, as expressions over the ranks' inputs.
//!
//! A right result only ever combines the same position of each input. So a run of bytes is one
//! expression, which says whose inputs and in what order, and the position of its first byte. Equal
//! expressions are one [`Symbol`], so that ranks and chunks share them.

use oxccl_shared::Rank;
use rustc_hash::FxHashMap;

use crate::task::TaskId;

/// An expression. Symbol `r`, for `r` below the number of ranks, is rank `r`'s input.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct Symbol(u32);

impl Symbol {
    /// What memory holds before anything is put there.
    pub const UNSET: Self = Self(u32::MAX);

    pub fn input(rank: Rank) -> Self {
        Self(rank)
    }
}

/// A byte of one call's inputs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Position(u64);

impl Position {
    pub fn new(call: u8, offset: u64) -> Self {
        Self(u64::from(call) << 56 | offset)
    }

    pub fn call(self) -> u8 {
        (self.0 >> 56) as u8
    }

    pub fn offset(self) -> u64 {
        self.0 << 8 >> 8
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

/// The contents of a run of bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct SymbolicRun {
    pub bytes: u64,
    pub symbol: Symbol,
    pub position: Position,
}

impl SymbolicRun {
    /// Its `bytes` from `start` on.
    pub fn part(self, start: u64, bytes: u64) -> Self {
        Self { bytes, position: self.position.plus(start), ..self }
    }

    /// Appends it to `pieces`, merged into the last piece if it continues that one.
    pub fn append_to(self, pieces: &mut Vec<Self>) {
        match pieces.last_mut() {
            Some(last) if last.part(last.bytes, self.bytes) == self => last.bytes += self.bytes,
            _ => pieces.push(self),
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
struct Fold {
    /// In rising order, since every operator commutes.
    operands: [Symbol; 2],
    /// Whether the result stayed wider than its type, on its way to the next fold.
    is_wide: bool,
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Fold(Fold),
    /// A value that no result may hold, and why.
    Junk(&'static str),
}

/// Why an expression is not the reduction of all inputs, and the task that is to blame if one is.
pub(super) type Flaw = (String, Option<TaskId>);

#[derive(Debug)]
pub(super) struct Symbols {
    ranks: u32,
    /// The symbols after the inputs, each with the task that first made it.
    nodes: Vec<(Node, TaskId)>,
    folds: FxHashMap<Fold, Symbol>,
    /// The symbols that are known to hold every input once.
    complete: rustc_hash::FxHashSet<Symbol>,
}

impl Symbols {
    pub fn new(ranks: u32) -> Self {
        Self { ranks, nodes: Vec::new(), folds: FxHashMap::default(), complete: Default::default() }
    }

    fn node(&self, symbol: Symbol) -> Option<(Node, TaskId)> {
        self.nodes.get(symbol.0.checked_sub(self.ranks)? as usize).copied()
    }

    pub fn junk(&mut self, why: &'static str, by: TaskId) -> Symbol {
        self.nodes.push((Node::Junk(why), by));
        Symbol(self.ranks + self.nodes.len() as u32 - 1)
    }

    /// The reduction of two pieces of one length.
    pub fn fold(
        &mut self,
        a: SymbolicRun,
        b: SymbolicRun,
        is_wide: bool,
        by: TaskId,
    ) -> SymbolicRun {
        if a.position != b.position {
            let known = [a, b]
                .into_iter()
                .find(|piece| matches!(self.node(piece.symbol), Some((Node::Junk(_), _))));
            let why = "a reduction of different elements, or of different calls";
            return known.unwrap_or_else(|| SymbolicRun { symbol: self.junk(why, by), ..a });
        }
        let fold = Fold { operands: [a.symbol.min(b.symbol), a.symbol.max(b.symbol)], is_wide };
        let symbol = *self.folds.entry(fold).or_insert_with(|| {
            self.nodes.push((Node::Fold(fold), by));
            Symbol(self.ranks + self.nodes.len() as u32 - 1)
        });
        SymbolicRun { symbol, ..a }
    }

    /// By rank, whether `symbol` has its input.
    fn inputs(&self, symbol: Symbol) -> Result<Vec<bool>, Flaw> {
        let (mut found, mut stack) = (vec![false; self.ranks as usize], vec![symbol]);
        while let Some(at) = stack.pop() {
            match self.node(at) {
                _ if at == Symbol::UNSET => {
                    return Err(("nothing: no task writes them".into(), None));
                }
                Some((Node::Junk(why), by)) => return Err((why.into(), Some(by))),
                Some((Node::Fold(fold), _)) => stack.extend(fold.operands),
                None if !found[at.0 as usize] => found[at.0 as usize] = true,
                None => {
                    return Err((format!("rank {}'s input twice", at.0), self.doubler(symbol, at)));
                }
            }
        }
        Ok(found)
    }

    /// The task that first brought two copies of `input` together in `symbol`.
    fn doubler(&self, symbol: Symbol, input: Symbol) -> Option<TaskId> {
        // Operands are older than their folds, so one pass counts the copies in each.
        let mut copies: Vec<u8> = (0..self.ranks).map(|rank| u8::from(rank == input.0)).collect();
        let count =
            |copies: &[u8], operand: Symbol| copies.get(operand.0 as usize).copied().unwrap_or(0);
        for (node, _) in &self.nodes {
            copies.push(match node {
                Node::Fold(fold) => {
                    fold.operands.iter().map(|&operand| count(&copies, operand)).sum::<u8>().min(2)
                }
                Node::Junk(_) => 0,
            });
        }
        let mut at = symbol;
        while let Some((Node::Fold(fold), by)) = self.node(at) {
            match fold.operands.into_iter().find(|&operand| count(&copies, operand) == 2) {
                Some(operand) => at = operand,
                None => return Some(by),
            }
        }
        None
    }

    /// Checks that `symbol` is the input of `rank` alone, or with `None` that of every rank once.
    pub fn check(&mut self, symbol: Symbol, rank: Option<Rank>) -> Result<(), Flaw> {
        if rank.map_or_else(|| self.complete.contains(&symbol), |rank| symbol.0 == rank) {
            return Ok(());
        }
        let inputs = self.inputs(symbol)?;
        let is_wanted = |other| rank.is_none_or(|rank| rank == other);
        let Some((odd, &is_there)) =
            (0..).zip(&inputs).find(|&(other, &is_there)| is_there != is_wanted(other))
        else {
            self.complete.insert(symbol);
            return Ok(());
        };
        let count = inputs.iter().filter(|&&is_there| is_there).count();
        Err(match self.node(symbol) {
            None => (format!("rank {}'s input alone", symbol.0), None),
            Some(_) => (
                format!(
                    "a reduction of {count} inputs, {} rank {odd}'s",
                    if is_there { "with" } else { "without" }
                ),
                None,
            ),
        })
    }

    /// The reduction of all inputs from left to right, rounded at the end only if `is_wide`.
    pub fn in_rank_order(&mut self, is_wide: bool) -> Symbol {
        let piece = |rank| SymbolicRun {
            bytes: 0,
            symbol: Symbol::input(rank),
            position: Position::default(),
        };
        let last = self.ranks - 1;
        (1..=last)
            .fold(piece(0), |sum, rank| {
                self.fold(sum, piece(rank), is_wide && rank < last, TaskId::default())
            })
            .symbol
    }

    /// `symbol` written out to a few levels, such as `((x0 + x2) + x1)`.
    pub fn spell(&self, symbol: Symbol, depth: u32) -> String {
        match self.node(symbol) {
            None => format!("x{}", symbol.0),
            Some((Node::Fold(Fold { operands: [a, b], is_wide }), _)) if depth > 0 => {
                // The older operand comes first, unless it is a lone input joining a sum.
                let [a, b] =
                    if self.node(a).is_none() && self.node(b).is_some() { [b, a] } else { [a, b] };
                let (open, close) = if is_wide { ('[', ']') } else { ('(', ')') };
                format!("{open}{} + {}{close}", self.spell(a, depth - 1), self.spell(b, depth - 1))
            }
            Some(_) => "…".into(),
        }
    }
}
