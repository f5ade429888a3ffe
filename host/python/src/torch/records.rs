//! A call as the adapter describes it, and as the library takes it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::slice_from_raw_parts_mut;
use std::slice;
use std::time::Duration;

use oxccl::raw::{self, Purpose};
use oxccl::tensor::{ContiguousCall, Operand, Reduction, ScalarType, TensorCall, View};
use oxccl::{DataType, Operation, ReduceOp};

use crate::error::{Result, refuse};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
#[allow(dead_code, reason = "the adapter makes them")]
pub enum TorchOperation {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AllToAll,
    Send,
    Receive,
    ReceiveAny,
    Barrier,
    MonitoredBarrier,
    /// An all-gather of sparse tensors' entries.
    SparseGather,
}

/// A strided tensor on the CPU.
#[derive(Debug)]
#[repr(C)]
pub struct TorchTensor {
    pub data: *mut c_void,
    /// Each axis's length, and its stride in elements.
    pub sizes: *const i64,
    pub strides: *const i64,
    pub dimensions: usize,
    pub elements: usize,
    pub element_bytes: u32,
    /// Its `c10::ScalarType`.
    pub scalar_type: u8,
    pub is_contiguous: bool,
    pub is_conjugated: bool,
    pub is_negated: bool,
}

/// A call's input or output.
#[derive(Debug)]
#[repr(C)]
pub struct TorchOperand {
    pub tensors: *const TorchTensor,
    pub count: usize,
    /// If it is a list, the tensors in each entry. Otherwise 0.
    pub per_entry: usize,
    /// How many of its one tensor's rows belong to each rank, unless they are shared equally.
    pub splits: *const i64,
    pub split_count: usize,
}

/// One call. If it is in place, both operands have the same `tensors`.
#[derive(Debug)]
#[repr(C)]
pub struct TorchCall {
    pub operation: TorchOperation,
    /// A `c10d::ReduceOp::RedOpType`, and the factor of a premultiplied sum.
    pub op: u8,
    pub factor: f64,
    pub input: TorchOperand,
    pub output: TorchOperand,
    /// The root or peer.
    pub root: i64,
    pub tag: i64,
    /// Negative for the group's timeout.
    pub timeout_ms: i64,
}

/// A function of the adapter's, and its argument. It is called once, on any thread.
#[derive(Debug)]
#[repr(C)]
pub struct TorchClosure {
    pub function: extern "C" fn(*mut c_void),
    pub context: *mut c_void,
}

// SAFETY: the adapter's closures belong to no thread.
unsafe impl Send for TorchClosure {}

impl TorchClosure {
    pub fn call(self) {
        (self.function)(self.context);
    }
}

/// Keeps a queued call's tensors alive. Dropping it calls the closure that lets them go.
#[derive(Debug)]
pub(super) struct Keeper(pub Option<TorchClosure>);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(TorchClosure::call);
    }
}

/// The `count` items at `first`, which may be null if there are none.
///
/// # Safety
///
/// They are valid for `'a`.
#[inline(always)]
pub(super) unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: as above.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

impl TorchOperation {
    #[inline(always)]
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::AllReduce => Operation::AllReduce,
            Self::Reduce => Operation::Reduce,
            Self::ReduceScatter => Operation::ReduceScatter,
            Self::Broadcast => Operation::Broadcast,
            Self::AllGather | Self::SparseGather => Operation::AllGather,
            Self::Gather => Operation::Gather,
            Self::Scatter => Operation::Scatter,
            Self::AllToAll => Operation::AllToAll,
            Self::Send => Operation::Send,
            Self::Receive | Self::ReceiveAny => Operation::Receive,
            Self::Barrier | Self::MonitoredBarrier => Operation::Barrier,
        }
    }
}

// Only the adapter makes these records, and it keeps all that they point to for as long as Rust has
// a reference to them. The elements are kept longer: until their call has ended.

impl TorchTensor {
    /// PyTorch's stable ABI fixes these numbers.
    #[inline(always)]
    fn scalar_type(&self) -> ScalarType {
        match self.scalar_type {
            0 => DataType::Uint8.into(),
            1 => DataType::Int8.into(),
            2 => DataType::Int16.into(),
            3 => DataType::Int32.into(),
            4 => DataType::Int64.into(),
            5 => DataType::Fp16.into(),
            6 => DataType::Fp32.into(),
            7 => DataType::Fp64.into(),
            8 => ScalarType::COMPLEX32,
            9 => ScalarType::COMPLEX64,
            10 => ScalarType::COMPLEX128,
            11 => DataType::Bool.into(),
            15 => DataType::Bf16.into(),
            23 => DataType::Fp8e5m2.into(),
            24 => DataType::Fp8e4m3.into(),
            25 => ScalarType::FP8E5M2FNUZ,
            26 => ScalarType::FP8E4M3FNUZ,
            27 => DataType::Uint16.into(),
            28 => DataType::Uint32.into(),
            29 => DataType::Uint64.into(),
            44 => DataType::Fp8e8m0.into(),
            _ => ScalarType::opaque(self.element_bytes),
        }
    }

    fn sizes(&self) -> &[i64] {
        // SAFETY: the adapter keeps them.
        unsafe { items(self.sizes, self.dimensions) }
    }

    /// Its memory, if that holds its elements in order and as they are shown.
    #[inline(always)]
    fn memory(&self) -> Option<*mut [u8]> {
        let bytes = self.elements * self.element_bytes as usize;
        let is_plain = self.is_contiguous && !self.is_conjugated && !self.is_negated;
        is_plain.then(|| slice_from_raw_parts_mut(self.data.cast(), bytes))
    }

    fn view(&self, keeper: Keeper) -> View<Keeper> {
        let (data, unit) = (self.data.cast(), self.element_bytes as isize);
        // SAFETY: the adapter keeps the strides. The elements are kept by the call's one real keeper,
        // which is dropped with its other views, or else by the caller that the call blocks. As with
        // any backend, the program must leave them alone meanwhile.
        let mut view = unsafe {
            let axes = self.sizes().iter().zip(items(self.strides, self.dimensions));
            let axes = axes.map(|(&size, &stride)| (size as usize, stride as isize * unit));
            View::new(data, self.scalar_type(), axes, true, keeper)
        };
        if self.is_conjugated {
            view.conjugate();
        }
        if self.is_negated {
            view.negate();
        }
        view
    }
}

impl TorchOperand {
    #[inline(always)]
    fn tensors(&self) -> &[TorchTensor] {
        // SAFETY: the adapter keeps them.
        unsafe { items(self.tensors, self.count) }
    }

    /// Its type and memory, if it is at most one tensor and that needs no copy.
    #[inline(always)]
    fn contiguous(&self) -> Option<(Option<ScalarType>, *mut [u8])> {
        match (self.tensors(), self.per_entry | self.split_count) {
            ([], 0) => Some((None, raw::NONE)),
            ([tensor], 0) => Some((Some(tensor.scalar_type()), tensor.memory()?)),
            _ => None,
        }
    }

    /// Whether its tensors' rows can be shared equally among `size` ranks.
    fn divides(&self, size: usize) -> bool {
        self.tensors().iter().all(|it| it.sizes().first().unwrap_or(&1) % size as i64 == 0)
    }

    /// The first view takes over from `keeper`.
    fn operand(
        &self,
        name: &'static str,
        is_written: bool,
        keeper: &mut Keeper,
    ) -> Result<Operand<Keeper>> {
        let is_list = self.per_entry > 0;
        let mut operand = if is_list { Operand::list } else { Operand::new }(name, is_written);
        for (index, entry) in self.tensors().chunks(self.per_entry.max(1)).enumerate() {
            if is_list {
                operand.begin_entry();
            }
            let mut views = entry.iter().map(|tensor| tensor.view(Keeper(keeper.0.take())));
            views.try_for_each(|view| operand.push(view)).map_err(|error| match is_list {
                true => error.within(format_args!("entry {index}")),
                false => error,
            })?;
        }
        Ok(operand)
    }

    /// The elements in each rank's rows, if it is one tensor.
    fn counts(&self, name: &'static str, size: usize) -> Result<Option<Vec<i64>>> {
        let ([tensor], 0) = (self.tensors(), self.per_entry) else { return Ok(None) };
        let (&rows, row) = tensor.sizes().split_first().unwrap_or((&1, &[]));
        // SAFETY: the adapter keeps them.
        let splits = match unsafe { items(self.splits, self.split_count) } {
            [] => vec![rows / size as i64; size],
            splits => splits.to_vec(),
        };
        let add = |sum: i64, &split: &i64| sum.checked_add(split).filter(|_| split >= 0);
        if splits.iter().try_fold(0, add) != Some(rows) {
            refuse!(name, "has {rows} rows, but is split into {splits:?}");
        }
        let row: i64 = row.iter().product();
        Ok(Some(splits.into_iter().map(|split| split * row).collect()))
    }
}

impl TorchCall {
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.timeout_ms.try_into().ok().map(Duration::from_millis)
    }

    #[inline(always)]
    fn reduction(&self) -> Option<Reduction> {
        use ReduceOp::{Avg, BitAnd, BitOr, BitXor, Max, Min, Prod, Sum};
        const OPS: [ReduceOp; 8] = [Sum, Avg, Prod, Min, Max, BitAnd, BitOr, BitXor];
        match OPS.get(usize::from(self.op)) {
            Some(&op) => Some(Reduction::Op(op)),
            None => {
                (usize::from(self.op) == OPS.len()).then_some(Reduction::PremulSum(self.factor))
            }
        }
    }

    /// The call, if it is a plain collective whose tensors need no copy.
    #[inline(always)]
    pub(super) fn contiguous(&self, size: usize) -> Option<ContiguousCall> {
        let Reduction::Op(op) = self.reduction()? else { return None };
        let ((read, input), (written, output)) =
            (self.input.contiguous()?, self.output.contiguous()?);
        let scalar_type = match (read, written) {
            (Some(read), Some(written)) if read != written => return None,
            _ => read.or(written).unwrap_or(DataType::Uint8.into()),
        };
        let (operation, root) = (self.operation.operation(), self.root as usize);
        let is_plain = match self.operation {
            TorchOperation::AllToAll => self.input.divides(size) && self.output.divides(size),
            TorchOperation::SparseGather => false,
            _ => !matches!(operation, Operation::Send | Operation::Receive),
        };
        (is_plain && self.timeout_ms < 0).then_some(ContiguousCall {
            operation,
            scalar_type,
            input,
            output,
            op,
            root,
            tag: 0,
        })
    }

    /// The call in full, as `rank` of `size` makes it.
    pub(super) fn on_tensors(
        &self,
        rank: usize,
        size: usize,
        mut keeper: Keeper,
    ) -> Result<TensorCall<Keeper>> {
        let (operation, shape) = (self.operation.operation(), self.operation.operation().shape());
        let is_message = matches!(operation, Operation::Send | Operation::Receive);
        if !(0..size as i64).contains(&self.root) {
            let name = if is_message { "peer" } else { "root" };
            refuse!(name, "is {}, but there are {size} ranks", self.root);
        }
        let root = (self.operation != TorchOperation::ReceiveAny).then_some(self.root as usize);
        let Ok(tag) = u32::try_from(self.tag) else {
            refuse!("tag", "is {}, but a tag is 0 to {}", self.tag, u32::MAX);
        };
        let Some(reduction) = self.reduction() else {
            refuse!("op", "is number {}, which is not an operator", self.op);
        };
        self.check_entries()?;

        let is_root = root == Some(rank);
        let [has_input, has_output] =
            [shape.input, shape.output].map(|it| is_root || !it.root_only);
        let is_written = !(operation == Operation::Broadcast && is_root);
        let is_in_place = has_output && self.input.tensors == self.output.tensors;
        let is_one_buffer = is_in_place || is_message || operation == Operation::Broadcast;
        let mut convert = |is_used, operand: &TorchOperand, name, is_written| {
            let name = if is_one_buffer { "tensor" } else { name };
            match is_used {
                true => operand.operand(name, is_written, &mut keeper),
                false => Ok(Operand::new(name, false)),
            }
        };
        let input = (!is_in_place).then(|| convert(has_input, &self.input, "input", false));
        let input = input.transpose()?;
        let output = convert(has_output, &self.output, "output", is_written)?;
        let (counts, purpose) = match self.operation {
            TorchOperation::AllToAll => {
                let sent = self.input.counts("input", size)?;
                ([sent, self.output.counts("output", size)?], Purpose::User)
            }
            TorchOperation::SparseGather => {
                ([None, self.output.counts("output", size)?], Purpose::Sparse)
            }
            _ => ([None, None], Purpose::User),
        };
        Ok(TensorCall { operation, input, output, reduction, root, tag, counts, purpose })
    }

    /// An all-gather of several tensors has an output of the same size for each, from each rank.
    fn check_entries(&self) -> Result<()> {
        if self.output.per_entry < 2 {
            return Ok(());
        }
        let sizes = |tensors: &[TorchTensor]| tensors.iter().map(|it| it.elements).collect();
        let expected: Vec<_> = sizes(self.input.tensors());
        for (rank, found) in self.output.tensors().chunks(self.output.per_entry).enumerate() {
            if sizes(found) != expected {
                refuse!("output", "holds {:?} for rank {rank}, not {expected:?}", sizes(found));
            }
        }
        Ok(())
    }
}
