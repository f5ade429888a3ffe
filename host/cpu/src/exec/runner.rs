//! Runs calls one after another: finds or records each one's commands, and has them interpreted.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use oxccl_device::Plan;
use oxccl_device::arithmetic::FoldOperands;
use oxccl_device::executor::{self, Cursor};
use oxccl_plan::{BorrowedCall, CheckedCall, Error, Placement, Tactic, Traffic};
use oxccl_shared::{Block, Modes, OpParam, Rank, Status};
use zerocopy::IntoBytes;

use super::cache::{Cache, PlanKey};
use super::interpreter::Bindings;
use super::mover::Mover;
use super::recorder::CommandRecorder;
use super::tuner::Trial;
use super::{ExecContext, in_default_float_mode};
use crate::os::Exposure;
use crate::transport::{Effort, Envelope, Stop};

/// Enough plans for a training step's distinct collectives, and for one peer's messages.
const COLLECTIVE_SETS: usize = 64;
const MESSAGE_SETS: usize = 4;

/// Runs the calls of one queue. It is always given the context that it was made for.
#[derive(Debug)]
pub(crate) struct PlanRunner {
    pub(super) traffic: Traffic,
    /// Whether all its peers are on this host.
    pub(super) is_local: bool,
    /// Buffers up to this long travel inside their headers.
    inline_bytes: u64,
    pub(super) cache: Cache,
    pub(super) bindings: Bindings,
    exposure: Exposure,
    /// The current call's commands in the cache's list that have still to run.
    pub(super) rest: Range<usize>,
    /// Where the executor stopped, if the call has more commands than are in the list.
    cursor: Option<Cursor>,
    /// Set while the current call is being timed.
    trial: Option<Trial>,
    /// The `OpParam` and its tail, as words so that it is aligned.
    param: Vec<u64>,
    /// Counts the windows begun, and the attempts that moved part of a command's bytes.
    pub(super) steps: u64,
}

impl PlanRunner {
    pub fn for_collectives(context: &ExecContext) -> Self {
        let (size, roster) = (context.membership.size(), context.membership.roster());
        let cache = Cache::new(COLLECTIVE_SETS, size as usize);
        Self::new(Traffic::Collectives, size, !roster.has_several_hosts(), cache, size as usize)
    }

    /// A runner of the messages to `peer`, or of those from it.
    pub fn for_messages(context: &ExecContext, peer: Rank) -> Self {
        let (size, roster) = (context.membership.size(), context.membership.roster());
        Self::new(Traffic::Messages, size, !roster.is_remote(peer), Cache::new(MESSAGE_SETS, 1), 1)
    }

    fn new(traffic: Traffic, size: u32, is_local: bool, cache: Cache, peers: usize) -> Self {
        let param_bytes = size_of::<OpParam>() + 3 * peers * size_of::<Block>();
        Self {
            traffic,
            is_local,
            inline_bytes: traffic.resources(size).inline_bytes,
            cache,
            bindings: Bindings::default(),
            exposure: Exposure::new(),
            rest: 0..0,
            cursor: None,
            trial: None,
            param: Vec::with_capacity(param_bytes / size_of::<u64>()),
            steps: 0,
        }
    }

    /// Drops the cached plans. No call is unfinished.
    pub fn forget(&mut self) {
        self.cache.clear();
    }

    /// Changes whenever the runner makes progress.
    pub fn position(&self) -> (u64, usize) {
        (self.steps, self.rest.start)
    }

    /// Makes `call` the current one. Its headers carry `label`.
    #[inline(always)]
    pub fn start(
        &mut self,
        context: &mut ExecContext,
        call: &BorrowedCall<'_>,
        label: u32,
    ) -> Result<(), Stop> {
        let blocks = call.blocks();
        self.bindings.envelope = Envelope { label, signature: call.signature(), count: 0 };
        self.bindings.buffers = [call.input.cast::<u8>().cast_mut(), call.output.cast()];

        // Messages share their staging buffer with others in flight, so they cannot shift it.
        let first = if call.input.is_empty() { call.output.addr() } else { call.input.addr() };
        self.bindings.skew = if call.is_message() { 0 } else { (first % FoldOperands::LINE) as u8 };
        let longer = call.input.len().max(call.output.len());
        let is_inline = longer as u64 <= self.inline_bytes;
        let (mapped, joint) = if is_inline {
            (Modes::empty(), None)
        } else {
            let placement = self.place(context, call, longer);
            self.tune(context, call, placement)?
        };
        self.steps += 1;
        match self.cache.find(PlanKey::new(call, mapped, joint), blocks) {
            Some(commands) => self.rest = commands,
            None => self.plan(context, call, blocks, mapped, joint)?,
        }
        Ok(())
    }

    /// Binds the call's tactic, if it is long enough to have one. Gives the buffers that peers
    /// are to read in place, and the tactic if it is a joint one.
    #[inline(always)]
    fn tune(
        &mut self,
        ExecContext { tuner, planner, membership, .. }: &mut ExecContext,
        call: &CheckedCall,
        placement: Placement,
    ) -> Result<(Modes, Option<Tactic>), Stop> {
        let Some(advice) = tuner.advise(&**planner, membership, call, placement)? else {
            self.bindings.mover = Mover::default();
            return Ok((placement.modes, None));
        };
        let joint = advice.is_joint.then_some(advice.tactic);
        // Should ranks ever differ in what they must share, that is an error and not wrong data.
        self.bindings.envelope.label ^= joint.map_or(0, Tactic::shared_code);
        let is_timed = matches!(advice.trial, Some(Trial::Solo(_)));
        self.bindings.mover = Mover::new(advice.tactic, advice.glimpse, is_timed);
        self.trial = advice.trial;
        Ok((if advice.tactic.zero_copy { placement.modes } else { Modes::empty() }, joint))
    }

    #[inline(never)]
    fn end_trial(&mut self, context: &mut ExecContext) {
        if let Some(trial) = self.trial.take() {
            context.tuner.finish(trial, self.bindings.mover.spent(), &context.membership);
        }
    }

    /// Finds the call's buffers in library memory. The longer has `bytes`.
    #[inline(always)]
    fn place(&mut self, context: &mut ExecContext, call: &CheckedCall, bytes: usize) -> Placement {
        let mut modes = Modes::empty();
        let found = self.exposure.open([call.input, call.output.cast_const()]);
        let buffers = found.into_iter().zip([Modes::INPUT_MAPPED, Modes::OUTPUT_MAPPED]);
        for (slot, (location, mode)) in self.bindings.arena_offsets.iter_mut().zip(buffers) {
            if let Some(location) = location {
                (*slot, modes) = (location, modes | mode);
            }
        }
        context.proximity.observe(&context.membership, bytes);
        Placement { modes, is_near: context.proximity.is_near }
    }

    /// Runs the current call, to its end if it can.
    #[inline(always)]
    pub fn advance(&mut self, context: &mut ExecContext, mut effort: Effort) -> Result<(), Stop> {
        loop {
            self.run_commands(context, &mut effort)?;
            if self.cursor.is_none() {
                self.exposure.close();
                if self.trial.is_some() {
                    self.end_trial(context);
                }
                return Ok(());
            }
            self.record(context)?;
        }
    }

    #[inline(never)]
    fn plan(
        &mut self,
        context: &ExecContext,
        call: &CheckedCall,
        blocks: &[Block],
        mapped: Modes,
        joint: Option<Tactic>,
    ) -> Result<(), Stop> {
        let (resources, param) =
            (&self.traffic.resources(context.membership.size()), &mut self.param);
        contained(context, || {
            context.planner.write_record(call, blocks, mapped, joint, resources, param)
        })?
        .map_err(|status| Error::system(context.membership.rank, "select an algorithm", status))?;
        self.cursor = Some(Cursor::default());
        self.record(context)?;
        if self.cursor.is_none() {
            self.cache.keep(PlanKey::new(call, mapped, joint), blocks);
        }
        Ok(())
    }

    /// Has the kernel fill the list with the call's next commands.
    #[inline(never)]
    fn record(&mut self, context: &ExecContext) -> Result<(), Stop> {
        let interpreter = &context.interpreters[self.traffic as usize];
        let refused =
            |status: Status| Error::system(context.membership.rank, "launch the kernel", status);
        let plan = contained(context, || {
            Plan::new(self.param.as_bytes(), interpreter.transports.resources.as_bytes())
        })?;
        let plan = plan.map_err(refused)?;
        let window = self.cache.open();
        let mut recorder = CommandRecorder::new(
            &mut self.cache.list,
            window.clone(),
            interpreter,
            plan.view().param,
        );
        let advance = || executor::advance(&plan, self.cursor.as_mut_slice(), &mut recorder);
        if let Poll::Ready(result) = contained(context, advance)? {
            self.cursor = None;
            result.map_err(refused)?;
        }
        self.rest = window.start..self.cache.list.commands.len();
        self.steps += 1;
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
