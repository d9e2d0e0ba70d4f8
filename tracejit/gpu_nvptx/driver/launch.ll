; The driver calls of a steady call, and of a `while` loop's steps, with no Python between them.
; native.py has the same two structures. A function returns 0, or a failed call's status with the number of
; its entry point in the bits from 16 up.

; entry points, context, stream, staging memory, its size, the bytes of it in use, a pinned byte
%Stream = type { [7 x ptr], ptr, ptr, ptr, i64, i64, ptr }
; stream, entries, their bases, their offsets, the table as last sent, whether it was, its address on the
; device, a graph or else a kernel, blocks, threads
%Call = type { ptr, i64, ptr, ptr, ptr, i64, i64, ptr, ptr, i64, i64 }

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define internal ptr @entry_point(ptr %s, i64 %number) {
  %at = getelementptr ptr, ptr %s, i64 %number
  %function = load ptr, ptr %at
  ret ptr %function
}

define internal ptr @stream(ptr %s) {
  %at = getelementptr %Stream, ptr %s, i32 0, i32 2
  %stream = load ptr, ptr %at
  ret ptr %stream
}

define internal i32 @tagged(i32 %status, i32 %number) {
  %tag = shl i32 %number, 16
  %both = or i32 %status, %tag
  %fine = icmp eq i32 %status, 0
  %outcome = select i1 %fine, i32 0, i32 %both
  ret i32 %outcome
}

define internal i32 @push(ptr %s) {
  %function = call ptr @entry_point(ptr %s, i64 0)
  %at = getelementptr %Stream, ptr %s, i32 0, i32 1
  %context = load ptr, ptr %at
  %status = call i32 %function(ptr %context)
  ret i32 %status
}

; Restores the caller's context, and keeps the first failure.
define internal i32 @pop(ptr %s, i32 %earlier) {
  %popped = alloca ptr
  %function = call ptr @entry_point(ptr %s, i64 1)
  %status = call i32 %function(ptr %popped)
  %own = call i32 @tagged(i32 %status, i32 1)
  %fine = icmp eq i32 %earlier, 0
  %outcome = select i1 %fine, i32 %own, i32 %earlier
  ret i32 %outcome
}

define internal i32 @synchronize(ptr %s) {
  %function = call ptr @entry_point(ptr %s, i64 2)
  %stream = call ptr @stream(ptr %s)
  %status = call i32 %function(ptr %stream)
  %outcome = call i32 @tagged(i32 %status, i32 2)
  ret i32 %outcome
}

define internal i32 @replay(ptr %s, ptr %graph) {
  %function = call ptr @entry_point(ptr %s, i64 3)
  %stream = call ptr @stream(ptr %s)
  %status = call i32 %function(ptr %graph, ptr %stream)
  %outcome = call i32 @tagged(i32 %status, i32 3)
  ret i32 %outcome
}

; As CudaDriver.upload does it, through the same staging memory.
define internal i32 @upload(ptr %s, i64 %address, ptr %source, i64 %nbytes) {
start:
  %staging.at = getelementptr %Stream, ptr %s, i32 0, i32 3
  %size.at = getelementptr %Stream, ptr %s, i32 0, i32 4
  %used.at = getelementptr %Stream, ptr %s, i32 0, i32 5
  %size = load i64, ptr %size.at
  %used = load i64, ptr %used.at
  %needed = add i64 %used, %nbytes
  %full = icmp ugt i64 %needed, %size
  br i1 %full, label %wait, label %send
wait:
  %waited = call i32 @synchronize(ptr %s)
  %fine = icmp eq i32 %waited, 0
  br i1 %fine, label %send, label %failed
failed:
  ret i32 %waited
send:
  %offset = phi i64 [%used, %start], [0, %wait]
  %end = add i64 %offset, %nbytes
  %beyond = add i64 %end, 255
  %rounded = and i64 %beyond, -256
  store i64 %rounded, ptr %used.at
  %staging = load ptr, ptr %staging.at
  %staged = getelementptr i8, ptr %staging, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %staged, ptr %source, i64 %nbytes, i1 false)
  %function = call ptr @entry_point(ptr %s, i64 4)
  %stream = call ptr @stream(ptr %s)
  %status = call i32 %function(i64 %address, ptr %staged, i64 %nbytes, ptr %stream)
  %outcome = call i32 @tagged(i32 %status, i32 4)
  ret i32 %outcome
}

; Fills the table from these bases, and sends it unless the device has the same one.
define internal i32 @send_table(ptr %s, ptr %c, ptr %words) {
start:
  %count.at = getelementptr %Call, ptr %c, i32 0, i32 1
  %bases.at = getelementptr %Call, ptr %c, i32 0, i32 2
  %offsets.at = getelementptr %Call, ptr %c, i32 0, i32 3
  %table.at = getelementptr %Call, ptr %c, i32 0, i32 4
  %sent.at = getelementptr %Call, ptr %c, i32 0, i32 5
  %address.at = getelementptr %Call, ptr %c, i32 0, i32 6
  %count = load i64, ptr %count.at
  %bases = load ptr, ptr %bases.at
  %offsets = load ptr, ptr %offsets.at
  %table = load ptr, ptr %table.at
  %sent = load i64, ptr %sent.at
  %unsent = xor i64 %sent, 1
  br label %fill
fill:
  %i = phi i64 [0, %start], [%next, %fill]
  %differences = phi i64 [%unsent, %start], [%all, %fill]
  %base.at = getelementptr i64, ptr %bases, i64 %i
  %offset.at = getelementptr i64, ptr %offsets, i64 %i
  %entry.at = getelementptr i64, ptr %table, i64 %i
  %base = load i64, ptr %base.at
  %word.at = getelementptr i64, ptr %words, i64 %base
  %word = load i64, ptr %word.at, align 1
  %offset = load i64, ptr %offset.at
  %new = add i64 %word, %offset
  %old = load i64, ptr %entry.at
  store i64 %new, ptr %entry.at
  %difference = xor i64 %old, %new
  %all = or i64 %differences, %difference
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %fill, label %filled
filled:
  %same = icmp eq i64 %all, 0
  br i1 %same, label %done, label %send
done:
  ret i32 0
send:
  %address = load i64, ptr %address.at
  %nbytes = shl i64 %count, 3
  %outcome = call i32 @upload(ptr %s, i64 %address, ptr %table, i64 %nbytes)
  %fine = icmp eq i32 %outcome, 0
  %flag = zext i1 %fine to i64
  store i64 %flag, ptr %sent.at
  ret i32 %outcome
}

; The kernel's one parameter is the table's address.
define internal i32 @launch(ptr %s, ptr %c) {
  %parameters = alloca ptr
  %address.at = getelementptr %Call, ptr %c, i32 0, i32 6
  %kernel.at = getelementptr %Call, ptr %c, i32 0, i32 8
  %blocks.at = getelementptr %Call, ptr %c, i32 0, i32 9
  %threads.at = getelementptr %Call, ptr %c, i32 0, i32 10
  store ptr %address.at, ptr %parameters
  %kernel = load ptr, ptr %kernel.at
  %blocks.64 = load i64, ptr %blocks.at
  %threads.64 = load i64, ptr %threads.at
  %blocks = trunc i64 %blocks.64 to i32
  %threads = trunc i64 %threads.64 to i32
  %function = call ptr @entry_point(ptr %s, i64 5)
  %stream = call ptr @stream(ptr %s)
  %status = call i32 %function(ptr %kernel, i32 %blocks, i32 1, i32 1, i32 %threads, i32 1, i32 1, i32 0,
                               ptr %stream, ptr %parameters, ptr null)
  %outcome = call i32 @tagged(i32 %status, i32 5)
  ret i32 %outcome
}

define i32 @queue(ptr %c, ptr %words) {
start:
  %s = load ptr, ptr %c
  %pushed = call i32 @push(ptr %s)
  %is_current = icmp eq i32 %pushed, 0
  br i1 %is_current, label %send, label %refused
refused:
  ret i32 %pushed
send:
  %sent = call i32 @send_table(ptr %s, ptr %c, ptr %words)
  %fine = icmp eq i32 %sent, 0
  br i1 %fine, label %choose, label %leave
choose:
  %graph.at = getelementptr %Call, ptr %c, i32 0, i32 7
  %graph = load ptr, ptr %graph.at
  %is_lone = icmp eq ptr %graph, null
  br i1 %is_lone, label %lone, label %several
lone:
  %launched = call i32 @launch(ptr %s, ptr %c)
  br label %leave
several:
  %replayed = call i32 @replay(ptr %s, ptr %graph)
  br label %leave
leave:
  %outcome = phi i32 [%sent, %send], [%launched, %lone], [%replayed, %several]
  %final = call i32 @pop(ptr %s, i32 %outcome)
  ret i32 %final
}

; Replays two graphs by turns until the byte that one leaves at its predicate is 0, or for `limit` steps.
; It counts them in `steps`, and leaves the last byte in the stream's pinned one. The context must be current.
define i32 @replay_while(ptr %s, ptr %graphs, ptr %predicates, i64 %limit, ptr %steps) {
start:
  %flag.at = getelementptr %Stream, ptr %s, i32 0, i32 6
  %flag = load ptr, ptr %flag.at
  %download = call ptr @entry_point(ptr %s, i64 6)
  %stream = call ptr @stream(ptr %s)
  br label %step
step:
  %n = phi i64 [0, %start], [%next, %decide]
  %turn = and i64 %n, 1
  %graph.at = getelementptr ptr, ptr %graphs, i64 %turn
  %graph = load ptr, ptr %graph.at
  %replayed = call i32 @replay(ptr %s, ptr %graph)
  %is_queued = icmp eq i32 %replayed, 0
  br i1 %is_queued, label %fetch, label %leave
fetch:
  %predicate.at = getelementptr i64, ptr %predicates, i64 %turn
  %predicate = load i64, ptr %predicate.at
  %status = call i32 %download(ptr %flag, i64 %predicate, i64 1, ptr %stream)
  %fetched = call i32 @tagged(i32 %status, i32 6)
  %is_fetched = icmp eq i32 %fetched, 0
  br i1 %is_fetched, label %wait, label %leave
wait:
  %waited = call i32 @synchronize(ptr %s)
  %is_there = icmp eq i32 %waited, 0
  br i1 %is_there, label %decide, label %leave
decide:
  %next = add i64 %n, 1
  store i64 %next, ptr %steps
  %byte = load volatile i8, ptr %flag
  %holds = icmp ne i8 %byte, 0
  %has_time = icmp ult i64 %next, %limit
  %again = and i1 %holds, %has_time
  br i1 %again, label %step, label %leave
leave:
  %outcome = phi i32 [%replayed, %step], [%fetched, %fetch], [%waited, %wait], [0, %decide]
  ret i32 %outcome
}
