//! Stream capture, on the stand-in. A stream under capture runs nothing: its copies and `Inner`
//! operators go into a model, which can be run any number of times.

use std::sync::Mutex;

use super::memory::Copy;
use super::queue::Task;
use super::stream::{self, Stream};
use super::{
    RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID, aclrtStream, exhausted, one_of, out, unknown,
};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::handles::{Handle, Table};
use crate::hccl::comm::{self, Owned};
use crate::standin::settings;

type aclmdlRI = Handle;
type aclmdlRICaptureMode = u32;
type aclmdlRICaptureStatus = u32;

static MODELS: Table<Mutex<Vec<Step>>, 0xca> = Table::new();

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Copy(Copy),
    /// Calls on one communicator, to run side by side.
    Calls(Handle, Vec<Owned>),
}

// SAFETY: its pointers are to buffers that the program lends to each run of the model.
unsafe impl Send for Step {}

impl Stream {
    /// The model that it is being captured into.
    #[inline(always)]
    pub fn model(&self) -> Option<&'static Mutex<Vec<Step>>> {
        if settings::is_on() { MODELS.get((*lock(&self.capture))?) } else { None }
    }

    /// Refuses what a model cannot hold.
    pub fn refuse_capture(&self) -> Outcome {
        let text = "a stream under capture takes only copies and Inner operators, outside groups";
        self.model().map_or(Ok(()), |_| Err(Problem::new(RT_FEATURE_NOT_SUPPORT, text)))
    }
}

exports! { aclError, "";
    // The modes say which other calls a card forbids meanwhile.
    fn aclmdlRICaptureBegin(on: aclrtStream, mode: aclmdlRICaptureMode) {
        let mut capture = lock(&stream::or_default(on)?.capture);
        one_of(mode, 2, "mode")?;
        if !settings::is_on() {
            return Err(Problem::new(
                RT_FEATURE_NOT_SUPPORT,
                "streams are captured only under OXCCL_SOC",
            ));
        } else if capture.is_some() {
            return Err(Problem::argument(
                RT_PARAM_INVALID,
                "stream",
                on,
                "one that is not under capture",
            ));
        }
        *capture = Some(MODELS.insert(|_| ()).ok_or_else(|| exhausted("models"))?);
        Ok(())
    }

    fn aclmdlRICaptureGetInfo(
        on: aclrtStream,
        status: *mut aclmdlRICaptureStatus,
        model: *mut aclmdlRI,
    ) {
        let capture = *lock(&stream::or_default(on)?.capture);
        // SAFETY: see the crate.
        unsafe {
            out(status, "status")?.write(capture.is_some().into());
            if !model.is_null() {
                model.write(capture.unwrap_or(Handle::NULL));
            }
        }
        Ok(())
    }

    fn aclmdlRICaptureEnd(on: aclrtStream, model: *mut aclmdlRI) {
        // SAFETY: see the crate.
        let model = unsafe { out(model, "modelRI") }?;
        let idle =
            || Problem::argument(RT_PARAM_INVALID, "stream", on, "one that is under capture");
        model.write(lock(&stream::or_default(on)?.capture).take().ok_or_else(idle)?);
        Ok(())
    }

    fn aclmdlRIExecuteAsync(model: aclmdlRI, on: aclrtStream) {
        let steps = lock(MODELS.get(model).ok_or_else(|| unknown("modelRI", model))?).clone();
        let stream = stream::or_default(on)?;
        stream.refuse_capture()?;
        steps.into_iter().try_for_each(|step| match step {
            Step::Copy(copy) => stream.push([Task::Copy(copy)]).map(drop),
            Step::Calls(handle, calls) => {
                let comm = comm::find(handle).and_then(|comm| comm.admit().map(|()| comm));
                let comm = comm.map_err(|problem| problem.with_status(RT_PARAM_INVALID))?;
                stream.push(calls.into_iter().map(|call| Task::Call(comm.defer(call)))).map(drop)
            }
        })
    }

    fn aclmdlRIDestroy(model: aclmdlRI) {
        MODELS.remove(model, |steps| lock(steps).clear()).ok_or_else(|| unknown("modelRI", model))
    }
}
