//! Runs calls one after another: finds or records each one's list, and plays it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::task::Poll;

use oxccl_device::Plan;
use oxccl_device::arithmetic::Operands;
use oxccl_device::executor::{self, Cursor};
use oxccl_plan::{BorrowedCall, CheckedCall, Error, Placement};
use oxccl_shared::{Block, Modes, OpParam, Status};
use zerocopy::IntoBytes;

use super::ExecContext;
use super::cache::{Cache, Key};
use super::commands::CommandRecorder;
use super::float_mode::in_default_float_mode;
use super::interpreter::{Bindings, Transports};
use crate::os::Exposure;
use crate::transport::shm::Envelope;
use crate::transport::{Effort, Stop};

#[derive(Debug)]
pub(crate) struct PlanRunner {
    cache: Cache,
    frame: Bindings,
    exposure: Exposure,
    /// The current call's commands on the cache's list that are still to be played.
    rest: Range<usize>,
    /// Where the executor stopped, if the call has more commands than are on the list.
    cursor: Option<Cursor>,
    /// The `OpParam` and its tail, as words so that it is aligned.
    param: Vec<u64>,
    /// Counts lists begun, and progress within a task. With `rest` it tells whether the runner has
    /// moved.
    lists: u64,
}

impl PlanRunner {
    /// A runner for calls that involve `peers`, whose plan cache has `sets` sets.
    pub fn new(sets: usize, peers: usize) -> Self {
        Self {
            cache: Cache::new(sets, peers),
            frame: Bindings {
                envelope: Envelope::default(),
                buffers: [null_mut(); 2],
                locations: Default::default(),
                skew: 0,
            },
            exposure: Exposure::new(),
            rest: 0..0,
            cursor: None,
            param: Vec::with_capacity(
                (size_of::<OpParam>() + 3 * peers * size_of::<Block>()) / size_of::<u64>(),
            ),
            lists: 0,
        }
    }

    /// Drops the cached plans. No call is unfinished.
    pub fn forget(&mut self) {
        self.cache.clear();
    }

    /// Changes whenever the runner makes progress.
    pub fn position(&self) -> (u64, usize) {
        (self.lists, self.rest.start)
    }

    /// Makes `call` the current one. Its flags carry `label`.
    ///
    /// A runner is always given the same transports.
    #[inline(always)]
    pub fn start(
        &mut self,
        context: &mut ExecContext,
        transports: &Transports,
        call: &BorrowedCall<'_>,
        label: u32,
    ) -> Result<(), Stop> {
        let blocks = call.blocks();
        self.frame.envelope = Envelope { label, signature: call.signature(), count: 0 };
        self.frame.buffers = [call.input.cast::<u8>().cast_mut(), call.output.cast()];

        // Messages share their staging buffer with others in flight, so cannot shift it.
        let first = if call.input.is_empty() { call.output.addr() } else { call.input.addr() };
        self.frame.skew = if call.is_message() { 0 } else { (first % Operands::LINE) as u8 };
        let longer = call.input.len().max(call.output.len());
        let is_inline = longer as u64 <= transports.resources.inline_bytes;
        let placement =
            if is_inline { Placement::default() } else { self.place(context, call, longer) };
        self.lists += 1;
        match self.cache.find(Key::new(call, placement), blocks) {
            Some(commands) => self.rest = commands,
            None => self.plan(context, transports, call, blocks, placement)?,
        }
        Ok(())
    }

    /// Finds the call's buffers in library memory. The longer has `bytes`.
    #[inline(always)]
    fn place(&mut self, context: &mut ExecContext, call: &CheckedCall, bytes: usize) -> Placement {
        let mut modes = Modes::empty();
        let found = self.exposure.open([call.input, call.output.cast_const()]);
        let buffers = found.into_iter().zip([Modes::INPUT_MAPPED, Modes::OUTPUT_MAPPED]);
        for (slot, (location, mode)) in self.frame.locations.iter_mut().zip(buffers) {
            if let Some(location) = location {
                (*slot, modes) = (location, modes | mode);
            }
        }
        context.proximity.observe(&context.membership, bytes);
        Placement { modes, is_near: context.proximity.is_near }
    }

    /// Plays the current call, to its end if it can.
    #[inline(always)]
    pub fn play(
        &mut self,
        context: &mut ExecContext,
        links: &mut Transports,
        mut effort: Effort,
    ) -> Result<(), Stop> {
        loop {
            // SAFETY: `start` was given a borrowed call. The list is that of a call of the same shape.
            unsafe {
                links.play(context, &self.cache.list, &mut self.rest, &self.frame, &mut effort)
            }
            .map_err(|stop| self.stopped(links, stop))?;
            if self.cursor.is_none() {
                self.exposure.close();
                return Ok(());
            }
            self.record(context, links)?;
        }
    }

    /// Keeps frames moving while the call waits, and counts their bytes as progress.
    #[cold]
    fn stopped(&mut self, links: &mut Transports, stop: Stop) -> Stop {
        let (Some(wires), Stop::Blocked(_) | Stop::Spent) = (&mut links.wires, &stop) else {
            return stop;
        };
        let flushed = wires.flush();
        self.lists += u64::from(wires.has_moved());
        flushed.err().unwrap_or(stop)
    }

    #[inline(never)]
    fn plan(
        &mut self,
        context: &ExecContext,
        links: &Transports,
        call: &CheckedCall,
        blocks: &[Block],
        placement: Placement,
    ) -> Result<(), Stop> {
        let (resources, param) = (&links.resources, &mut self.param);
        contained(context, || {
            context.planner.write_record(call, blocks, placement, resources, param)
        })?
        .map_err(|status| Error::system(context.membership.rank, "select an algorithm", status))
        .map_err(Stop::Failed)?;
        self.cursor = Some(Cursor::default());
        self.record(context, links)?;
        if self.cursor.is_none() {
            self.cache.keep(Key::new(call, placement), blocks);
        }
        Ok(())
    }

    /// Has the kernel fill the list with the call's next commands.
    #[inline(never)]
    fn record(&mut self, context: &ExecContext, links: &Transports) -> Result<(), Stop> {
        let refused = |status: Status| {
            Stop::Failed(Error::system(context.membership.rank, "launch the kernel", status))
        };
        let plan =
            contained(context, || Plan::new(self.param.as_bytes(), links.context.as_bytes()))?;
        let plan = plan.map_err(refused)?;
        let window = self.cache.open();
        let mut recorder =
            CommandRecorder::new(&mut self.cache.list, window.clone(), links, plan.view().param);
        let advance = || executor::advance(&plan, self.cursor.as_mut_slice(), &mut recorder);
        if let Poll::Ready(result) = contained(context, advance)? {
            self.cursor = None;
            result.map_err(refused)?;
        }
        self.rest = window.start..self.cache.list.commands.len();
        self.lists += 1;
        Ok(())
    }
}

/// Runs `work`, which asks schedules for their steps and costs.
///
/// A user's schedule may panic, with the call numbered and its list half recorded. That must fail
/// the communicator, whose next call would otherwise go on from this one's cursor. And costs are
/// floats, from which every rank must draw the same choice.
fn contained<T>(context: &ExecContext, work: impl FnOnce() -> T) -> Result<T, Stop> {
    catch_unwind(AssertUnwindSafe(|| in_default_float_mode(work))).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
        let cause = format_args!("a schedule panicked: {text}");
        Stop::Failed(Error::system(context.membership.rank, "plan the call", cause))
    })
}
