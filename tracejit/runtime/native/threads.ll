; The thread pool.
;
; A job's tasks are dealt to its threads in consecutive ranges, so that a thread meets the same part
; of an array in one kernel after another. A thread that has emptied its range takes from the others.
; The caller works too, and waits for tasks, never for workers: a sleeping worker delays nothing.
;
; A range is one word, (threads << 54) | (end << 27) | next, on a cache line of its own. A slow
; worker may arrive during a later job, so it claims only from a word that admits it, and reads the
; job only after its claim has succeeded: while a claimed task is unfinished, the job cannot change.
;
; Workers beyond the latest job's limit on threads are parked: jobs do not wake them until it rises.

@busy = internal global i64 0, align 128
@generation = internal global i64 0, align 128
@job_threads = internal global i64 0
@job_function = internal global ptr null
@job_arguments = internal global ptr null
@unfinished = internal global i64 0, align 128
@sleepers = internal global i64 0, align 128
@workers = internal global i64 0
@limit = internal global i64 0, align 128
@recall = internal global [16 x i64] zeroinitializer, align 128
@ranges = internal global [$MAX_THREADS x [16 x i64]] zeroinitializer, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 128
@wakeup = internal global [16 x i64] zeroinitializer, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %second_part = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %second_part
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %nanoseconds
  ret i64 %total
}

; Start afresh: at first use, and in a forked child, which has none of the workers.
define void @reset_threads() {
  store i64 0, ptr @busy
  store i64 0, ptr @sleepers
  store i64 0, ptr @workers
  call void @llvm.memset.p0.i64(ptr @ranges, i8 0, i64 $RANGES_BYTES, i1 false)
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  call i32 @pthread_cond_init(ptr @recall, ptr null)
  ret void
}

; Run tasks until none is left to claim.
define internal void @work(i64 %worker) {
entry:
  %count = alloca i64
  store i64 0, ptr %count
  %threads = load atomic i64, ptr @job_threads seq_cst, align 8
  br label %range
range:
  %turn = phi i64 [0, %entry], [%next_turn, %empty]
  %shifted = add i64 %worker, %turn
  %owner = urem i64 %shifted, %threads
  %slot = getelementptr [16 x i64], ptr @ranges, i64 %owner
  br label %look
look:
  %word = load atomic i64, ptr %slot seq_cst, align 8
  %task = and i64 %word, 134217727
  %upper = lshr i64 %word, 27
  %end = and i64 %upper, 134217727
  %admitted = lshr i64 %word, 54
  %is_admitted = icmp ult i64 %worker, %admitted
  %has_task = icmp ult i64 %task, %end
  %may_claim = and i1 %is_admitted, %has_task
  br i1 %may_claim, label %claim, label %empty
claim:
  %claimed = add i64 %word, 1
  %attempt = cmpxchg ptr %slot, i64 %word, i64 %claimed seq_cst seq_cst
  %won = extractvalue {i64, i1} %attempt, 1
  br i1 %won, label %run, label %look
run:
  %function = load ptr, ptr @job_function
  %arguments = load ptr, ptr @job_arguments
  call void %function(ptr %arguments, i64 %task, i64 %worker)
  %before = load i64, ptr %count
  %after = add i64 %before, 1
  store i64 %after, ptr %count
  br label %look
empty:
  %next_turn = add i64 %turn, 1
  %more = icmp ult i64 %next_turn, %threads
  br i1 %more, label %range, label %done
done:
  %finished = load i64, ptr %count
  atomicrmw sub ptr @unfinished, i64 %finished seq_cst
  ret void
}

; One iteration of a spinning wait. Now and then it offers the core to others, and says so.
define internal i1 @relax(i64 %spins) {
  $PAUSE
  %phase = and i64 %spins, 255
  %offers = icmp eq i64 %phase, 255
  br i1 %offers, label %offer, label %done
offer:
  call i32 @sched_yield()
  br label %done
done:
  ret i1 %offers
}

define internal ptr @serve(ptr %identity) {
entry:
  %worker = ptrtoint ptr %identity to i64
  br label %wait
wait:
  %seen = phi i64 [0, %entry], [%current, %run], [%current, %recalled]
  %start = call i64 @now()
  br label %spin
spin:
  %spins = phi i64 [0, %wait], [%next_spins, %idle], [%next_spins, %check_time], [0, %woken]
  %current = load atomic i64, ptr @generation seq_cst, align 8
  %is_new = icmp ne i64 %current, %seen
  br i1 %is_new, label %run, label %idle
run:
  call void @work(i64 %worker)
  %limit = load atomic i64, ptr @limit monotonic, align 8
  %is_wanted = icmp ult i64 %worker, %limit
  br i1 %is_wanted, label %wait, label %park
park:
  call i32 @pthread_mutex_lock(ptr @mutex)
  br label %parked
parked:
  %new_limit = load atomic i64, ptr @limit monotonic, align 8
  %is_recalled = icmp ult i64 %worker, %new_limit
  br i1 %is_recalled, label %recalled, label %stay
stay:
  call i32 @pthread_cond_wait(ptr @recall, ptr @mutex)
  br label %parked
recalled:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %wait
idle:
  %next_spins = add i64 %spins, 1
  %offered = call i1 @relax(i64 %spins)
  br i1 %offered, label %check_time, label %spin
check_time:
  %time = call i64 @now()
  %waited = sub i64 %time, %start
  %tired = icmp sgt i64 %waited, $SPIN_NANOSECONDS
  br i1 %tired, label %lie_down, label %spin
lie_down:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %asleep
asleep:
  %latest = load atomic i64, ptr @generation seq_cst, align 8
  %unchanged = icmp eq i64 %latest, %seen
  br i1 %unchanged, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %asleep
woken:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %spin
}

; Have threads - 1 workers. If the system refuses one, the others take its tasks.
define internal void @hire(i64 %threads) {
entry:
  %attributes = alloca [16 x i64]
  %handle = alloca i64
  br label %count
count:
  %hired = load i64, ptr @workers
  %number = add i64 %hired, 1
  %short = icmp ult i64 %number, %threads
  br i1 %short, label %start, label %done
start:
  store i64 %number, ptr @workers
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %identity = inttoptr i64 %number to ptr
  %status = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @serve, ptr %identity)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %status, 0
  br i1 %started, label %detach, label %count
detach:
  %thread = load i64, ptr %handle
  call i32 @pthread_detach(i64 %thread)
  br label %count
done:
  ret void
}

define internal void @parallel(ptr %context, ptr %function, ptr %arguments, i64 %tasks, i64 %wanted) {
entry:
  %limit_slot = getelementptr i64, ptr %context, i64 $THREADS
  %limit = load i64, ptr %limit_slot
  %is_limited = icmp ult i64 %limit, %wanted
  %threads = select i1 %is_limited, i64 %limit, i64 %wanted
  %attempt = cmpxchg ptr @busy, i64 0, i64 1 seq_cst seq_cst
  %is_free = extractvalue {i64, i1} %attempt, 1
  br i1 %is_free, label %compare, label %alone
compare:
  %old_limit = load atomic i64, ptr @limit monotonic, align 8
  %is_same = icmp eq i64 %limit, %old_limit
  br i1 %is_same, label %publish, label %change
change:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 %limit, ptr @limit monotonic, align 8
  call i32 @pthread_cond_broadcast(ptr @recall)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %publish
alone:
  %task = phi i64 [0, %entry], [%next_task, %alone]
  call void %function(ptr %arguments, i64 %task, i64 0)
  %next_task = add i64 %task, 1
  %more_tasks = icmp ult i64 %next_task, %tasks
  br i1 %more_tasks, label %alone, label %done
publish:
  store ptr %function, ptr @job_function
  store ptr %arguments, ptr @job_arguments
  store atomic i64 %threads, ptr @job_threads release, align 8
  store atomic i64 %tasks, ptr @unfinished release, align 8
  %admitted = shl i64 %threads, 54
  br label %deal
deal:
  %owner = phi i64 [0, %publish], [%next_owner, %deal]
  %first = phi i64 [0, %publish], [%end, %deal]
  %next_owner = add i64 %owner, 1
  %scaled = mul i64 %next_owner, %tasks
  %end = udiv i64 %scaled, %threads
  %upper = shl i64 %end, 27
  %bounds = or i64 %upper, %first
  %word = or i64 %admitted, %bounds
  %slot = getelementptr [16 x i64], ptr @ranges, i64 %owner
  store atomic i64 %word, ptr %slot release, align 8
  %more_owners = icmp ult i64 %next_owner, %threads
  br i1 %more_owners, label %deal, label %announce
announce:
  atomicrmw add ptr @generation, i64 1 seq_cst
  call void @hire(i64 %threads)
  %sleeping = load atomic i64, ptr @sleepers seq_cst, align 8
  %any_asleep = icmp ne i64 %sleeping, 0
  br i1 %any_asleep, label %wake, label %join
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %join
join:
  call void @work(i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%next_spins, %idle], [%next_spins, %look_up]
  %left = load atomic i64, ptr @unfinished seq_cst, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %release, label %idle
idle:
  %next_spins = add i64 %spins, 1
  %offered = call i1 @relax(i64 %spins)
  br i1 %offered, label %look_up, label %wait
look_up:
  call void @poll(ptr %context)
  br label %wait
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret void
}
