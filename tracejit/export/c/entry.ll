; Between a C program and compiled code: checking the pointers, the arena, and the limit on threads.
;
; `entry.py` adds the public functions, the table `@names`, and `@run`, which calls a case's compiled code.
; Arguments and results are numbered together, from 0. `given` has their addresses, and `sizes` has their
; bytes and then the arena's.

@spare_arena = internal global ptr null
@thread_limit = internal global i64 0
@message = internal thread_local global [$MESSAGE_BYTES x i8] zeroinitializer

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @sysconf(i32)

; Ctrl-C is the C program's business.
define internal void @poll(ptr %context) {
  ret void
}

define internal void @start_pool() {
  call void @reset_threads()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset_threads)
  ret void
}

define internal void @start_parallel(ptr %context, ptr %function, ptr %arguments, i64 %tasks, i64 %wanted) {
  call i32 @pthread_once(ptr @pool_started, ptr @start_pool)
  %limit = call i64 @threads_in_force()
  %slot = getelementptr i64, ptr %context, i64 $THREADS
  store i64 %limit, ptr %slot
  call void @parallel(ptr %context, ptr %function, ptr %arguments, i64 %tasks, i64 %wanted)
  ret void
}

; The limit that was set, or else the processors that this thread may run on.
define internal i64 @threads_in_force() {
entry:
  %mask = alloca <16 x i64>
  %set = load atomic i64, ptr @thread_limit monotonic, align 8
  %is_set = icmp sgt i64 %set, 0
  br i1 %is_set, label %done, label %ask
ask:
  store <16 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %words = load <16 x i64>, ptr %mask
  %counts = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %allowed = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %counts)
  %is_known = icmp sgt i64 %allowed, 0
  br i1 %is_known, label %keep, label %count_all
count_all:
  %online = call i64 @sysconf(i32 84)  ; _SC_NPROCESSORS_ONLN
  %some = call i64 @llvm.smax.i64(i64 %online, i64 1)
  br label %keep
keep:
  %found = phi i64 [%allowed, %ask], [%some, %count_all]
  cmpxchg ptr @thread_limit, i64 0, i64 %found monotonic monotonic
  br label %done
done:
  %limit = phi i64 [%set, %entry], [%found, %keep]
  %capped = call i64 @llvm.smin.i64(i64 %limit, i64 $COMPILED_THREADS)
  ret i64 %capped
}

; Whether a result, from the number `first` on, shares memory with the `size` bytes at `start`.
define internal i1 @meets_result(ptr %given, ptr %sizes, i64 %first, ptr %start, i64 %size) {
entry:
  %end = getelementptr i8, ptr %start, i64 %size
  br label %next
next:
  %k = phi i64 [%first, %entry], [%following, %compare]
  %is_done = icmp uge i64 %k, $GIVEN
  br i1 %is_done, label %done, label %compare
compare:
  %place = getelementptr ptr, ptr %given, i64 %k
  %other = load ptr, ptr %place
  %size_place = getelementptr i64, ptr %sizes, i64 %k
  %other_size = load i64, ptr %size_place
  %other_end = getelementptr i8, ptr %other, i64 %other_size
  %starts_inside = icmp ult ptr %other, %end
  %ends_inside = icmp ult ptr %start, %other_end
  %has_bytes = icmp ne i64 %other_size, 0
  %touches = and i1 %starts_inside, %ends_inside
  %meets = and i1 %touches, %has_bytes
  %following = add i64 %k, 1
  br i1 %meets, label %done, label %next
done:
  %answer = phi i1 [false, %next], [true, %compare]
  ret i1 %answer
}

define internal i32 @out_of_memory(i64 %size) {
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr @message, i64 $MESSAGE_BYTES, ptr @no_memory_text, i64 %size)
  ret i32 $NO_MEMORY
}

; Refuse bad pointers. An argument that a result would overwrite is replaced by a copy, noted in `copies`.
define internal i32 @prepare(ptr %given, ptr %sizes, ptr %copies) {
entry:
  br label %next
next:
  %k = phi i64 [0, %entry], [%following, %accept]
  %following = add i64 %k, 1
  %is_done = icmp eq i64 %k, $GIVEN
  br i1 %is_done, label %sound, label %look
look:
  %place = getelementptr ptr, ptr %given, i64 %k
  %start = load ptr, ptr %place
  %size_place = getelementptr i64, ptr %sizes, i64 %k
  %size = load i64, ptr %size_place
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %accept, label %check_null
check_null:
  %is_null = icmp eq ptr %start, null
  br i1 %is_null, label %refuse, label %check_overlap
check_overlap:
  %first = call i64 @llvm.umax.i64(i64 %following, i64 $ARGUMENTS)
  %overlaps = call i1 @meets_result(ptr %given, ptr %sizes, i64 %first, ptr %start, i64 %size)
  br i1 %overlaps, label %overlapping, label %accept
overlapping:
  %is_argument = icmp ult i64 %k, $ARGUMENTS
  br i1 %is_argument, label %allocate, label %refuse
allocate:
  %copy = call ptr @malloc(i64 %size)
  %no_copy = icmp eq ptr %copy, null
  br i1 %no_copy, label %no_memory, label %fill
fill:
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %start, i64 %size, i1 false)
  %copy_place = getelementptr ptr, ptr %copies, i64 %k
  store ptr %copy, ptr %copy_place
  store ptr %copy, ptr %place
  br label %accept
accept:
  br label %next
refuse:
  %format = phi ptr [@null_text, %check_null], [@overlap_text, %overlapping]
  %name_place = getelementptr ptr, ptr @names, i64 %k
  %name = load ptr, ptr %name_place
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr @message, i64 $MESSAGE_BYTES, ptr %format, ptr %name)
  ret i32 $BAD_POINTER
no_memory:
  %status = call i32 @out_of_memory(i64 %size)
  ret i32 %status
sound:
  ret i32 0
}

; One arena is kept between calls, since fresh memory costs a page fault every 4 KB. Calls that overlap get more.
; A block of memory starts with the size of the arena that it has room for.
define internal i32 @compute(i64 %case, ptr %given, ptr %sizes, ptr %symbols) {
entry:
  %context = alloca [$SLOTS x ptr]
  %size_place = getelementptr i64, ptr %sizes, i64 $GIVEN
  %size = load i64, ptr %size_place
  %spare = atomicrmw xchg ptr @spare_arena, ptr null acquire
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %allocate, label %measure
measure:
  %room = load i64, ptr %spare
  %fits = icmp ule i64 %size, %room
  br i1 %fits, label %run, label %allocate
allocate:
  call void @free(ptr %spare)
  %padded = add i64 %size, 72
  %fresh = call ptr @malloc(i64 %padded)
  %no_fresh = icmp eq ptr %fresh, null
  br i1 %no_fresh, label %no_memory, label %record
no_memory:
  %refusal = call i32 @out_of_memory(i64 %padded)
  ret i32 %refusal
record:
  store i64 %size, ptr %fresh
  br label %run
run:
  %memory = phi ptr [%spare, %measure], [%fresh, %record]
  %raised = getelementptr i8, ptr %memory, i64 71
  %arena = call ptr @llvm.ptrmask.p0.i64(ptr %raised, i64 -64)
  store [$SLOTS x ptr] zeroinitializer, ptr %context
  %parallel_slot = getelementptr ptr, ptr %context, i64 $PARALLEL
  %poll_slot = getelementptr ptr, ptr %context, i64 $POLL
  store ptr @start_parallel, ptr %parallel_slot
  store ptr @poll, ptr %poll_slot
  call void @run(i64 %case, ptr %given, ptr %symbols, ptr %arena, ptr %context)
  %failed = load i64, ptr %context
  %status = trunc i64 %failed to i32
  %other = atomicrmw xchg ptr @spare_arena, ptr %memory acq_rel
  call void @free(ptr %other)
  ret i32 %status
}

define internal i32 @invoke(i64 %case, ptr %given, ptr %sizes, ptr %symbols) {
entry:
  %copies = alloca [$ARGUMENTS x ptr]
  call void @llvm.memset.p0.i64(ptr %copies, i8 0, i64 $ARGUMENT_TABLE_BYTES, i1 false)
  %refusal = call i32 @prepare(ptr %given, ptr %sizes, ptr %copies)
  %is_sound = icmp eq i32 %refusal, 0
  br i1 %is_sound, label %run, label %clean_up
run:
  %outcome = call i32 @compute(i64 %case, ptr %given, ptr %sizes, ptr %symbols)
  br label %clean_up
clean_up:
  %status = phi i32 [%refusal, %entry], [%outcome, %run]
  br label %next
next:
  %k = phi i64 [0, %clean_up], [%following, %release]
  %is_done = icmp eq i64 %k, $ARGUMENTS
  br i1 %is_done, label %done, label %release
release:
  %place = getelementptr ptr, ptr %copies, i64 %k
  %copy = load ptr, ptr %place
  call void @free(ptr %copy)
  %following = add i64 %k, 1
  br label %next
done:
  ret i32 %status
}

define internal ptr @last_message() {
  ret ptr @message
}

define internal i32 @set_threads(i32 %count) {
  %wide = sext i32 %count to i64
  %limit = call i64 @llvm.smax.i64(i64 %wide, i64 0)
  store atomic i64 %limit, ptr @thread_limit monotonic, align 8
  %in_force = call i64 @threads_in_force()
  %narrow = trunc i64 %in_force to i32
  ret i32 %narrow
}

define internal void @release_memory() {
  %spare = atomicrmw xchg ptr @spare_arena, ptr null acquire
  call void @free(ptr %spare)
  ret void
}

; The bits of half-precision floats as numbers, for messages.
define internal double @from_bfloat16(i16 %bits) {
  %wide = zext i16 %bits to i32
  %moved = shl i32 %wide, 16
  %single = bitcast i32 %moved to float
  %value = fpext float %single to double
  ret double %value
}

define internal double @from_float16(i16 %bits) {
  %wide = sext i16 %bits to i32
  %moved = shl i32 %wide, 13
  %kept = and i32 %moved, u0x8FFFE000
  %exponent = and i32 %wide, u0x7C00
  %is_special = icmp eq i32 %exponent, u0x7C00
  %special = or i32 %kept, u0x7F800000
  %chosen = select i1 %is_special, i32 %special, i32 %kept
  %single = bitcast i32 %chosen to float
  %small = fpext float %single to double
  %value = fmul double %small, 0x46F0000000000000  ; 2^112, the difference of the biases
  ret double %value
}
