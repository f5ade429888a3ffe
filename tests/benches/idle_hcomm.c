/* HCOMM's primitives, doing nothing but count the tasks that they are given. */

unsigned long idle_tasks;

/* None reads its arguments. */
#define IDLE(name) int Hcomm##name(void) { return 0; }
#define TASK(name) int Hcomm##name##OnThread(void) { return idle_tasks++, 0; }

IDLE(AcquireComm)
IDLE(ReleaseComm)
IDLE(BatchModeStart)
IDLE(BatchModeEnd)
IDLE(ThreadResAcquireTimeOut)
IDLE(ThreadJoin)
TASK(ThreadNotifyRecord)
TASK(ThreadNotifyWait)
TASK(ChannelNotifyRecord)
TASK(ChannelNotifyWait)
TASK(LocalCopy)
TASK(LocalReduce)
TASK(Read)
TASK(ReadReduce)
TASK(Write)
