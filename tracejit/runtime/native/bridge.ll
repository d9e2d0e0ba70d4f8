; Between Python and compiled code: the call path, Ctrl-C, and calls back into Python.

%Call = type {
  ptr,             ; 0: main(table, context)
  i64, i64, i64,   ; 1-3: the numbers of arguments, of results, and of blocks (the last is the arena)
  i64,             ; 4: whether the call is too brief to be worth releasing the GIL
  ptr, ptr, ptr,   ; 5-7: the host-call handler, the class of arrays, and the pool's `take`
  [5 x i64],       ; 8: the offsets of an array's slots: type, weakness, host, address, owner
  ptr              ; 9: the most threads to use, as a number
}
; Three tables follow it.
; - For each argument: its type and its weakness (null for either).
; - For each result: its type, its weakness, its block, and its offset there.
;   Block -1 - k is the memory of the donated argument k.
; - For each block: its size.

@_Py_NoneStruct = external global i8
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare i64 @pthread_self()

@one_integer = private constant [2 x i8] c"L\00"
@two_integers = private constant [3 x i8] c"LL\00"

; Only the calling thread looks, at most every 20 ms, since another thread may be holding the GIL.
define internal void @poll(ptr %context) {
  %thread_slot = getelementptr i64, ptr %context, i64 $THREAD
  %caller = load i64, ptr %thread_slot
  %self = call i64 @pthread_self()
  %is_caller = icmp eq i64 %caller, %self
  br i1 %is_caller, label %check_time, label %done
check_time:
  %last_slot = getelementptr i64, ptr %context, i64 $LAST_POLL
  %last = load i64, ptr %last_slot
  %time = call i64 @now()
  %waited = sub i64 %time, %last
  %is_due = icmp sgt i64 %waited, 20000000
  br i1 %is_due, label %note_time, label %done
note_time:
  store i64 %time, ptr %last_slot
  %failed = load i64, ptr %context
  %is_sound = icmp eq i64 %failed, 0
  %has_waited = icmp ne i64 %last, 0
  %looks = and i1 %is_sound, %has_waited
  br i1 %looks, label %look, label %done
look:
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = sext i32 %status to i64
  store atomic i64 %raised, ptr %context seq_cst, align 8
  br label %done
done:
  ret void
}

; An exception stays set in the calling thread, and surfaces when `invoke` returns.
define internal void @host(ptr %context, i64 %number, ptr %addresses) {
  %handler_slot = getelementptr ptr, ptr %context, i64 $HANDLER
  %handler = load ptr, ptr %handler_slot
  %state = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %handler, ptr @two_integers, i64 %number, ptr %addresses)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  %raised = icmp eq ptr %result, null
  %failed = zext i1 %raised to i64
  store i64 %failed, ptr %context
  ret void
}

define internal ptr @word(ptr %words, i64 %position) {
  %place = getelementptr ptr, ptr %words, i64 %position
  %value = load ptr, ptr %place
  ret ptr %value
}

define internal void @set_word(ptr %words, i64 %position, ptr %value) {
  %place = getelementptr ptr, ptr %words, i64 %position
  store ptr %value, ptr %place
  ret void
}

define internal ptr @result_records(ptr %call) {
  %count_slot = getelementptr %Call, ptr %call, i64 0, i32 1
  %count = load i64, ptr %count_slot
  %signature = getelementptr %Call, ptr %call, i64 1
  %records = getelementptr [2 x ptr], ptr %signature, i64 %count
  ret ptr %records
}

; Read each argument's address into the table. False if one is not a pinned array of its type.
define internal i1 @read_arguments(ptr %call, ptr %arguments, i64 %count, ptr %table) {
entry:
  %c = load %Call, ptr %call
  %class = extractvalue %Call %c, 6
  %type_at = extractvalue %Call %c, 8, 0
  %weak_at = extractvalue %Call %c, 8, 1
  %address_at = extractvalue %Call %c, 8, 3
  %signature = getelementptr %Call, ptr %call, i64 1
  %expected_count = extractvalue %Call %c, 1
  %right_count = icmp eq i64 %count, %expected_count
  br i1 %right_count, label %next, label %no
next:
  %k = phi i64 [0, %entry], [%following, %accept]
  %is_done = icmp eq i64 %k, %count
  br i1 %is_done, label %yes, label %check_class
check_class:
  %array = call ptr @word(ptr %arguments, i64 %k)
  %class_slot = getelementptr i8, ptr %array, i64 $CLASS_OFFSET
  %its_class = load ptr, ptr %class_slot
  %right_class = icmp eq ptr %its_class, %class
  br i1 %right_class, label %check_slots, label %no
check_slots:
  %type_slot = getelementptr i8, ptr %array, i64 %type_at
  %weak_slot = getelementptr i8, ptr %array, i64 %weak_at
  %address_slot = getelementptr i8, ptr %array, i64 %address_at
  %type = load ptr, ptr %type_slot
  %weak = load ptr, ptr %weak_slot
  %address = load ptr, ptr %address_slot
  %expected_place = getelementptr [2 x ptr], ptr %signature, i64 %k
  %expected = load [2 x ptr], ptr %expected_place
  %expected_type = extractvalue [2 x ptr] %expected, 0
  %expected_weak = extractvalue [2 x ptr] %expected, 1
  %right_type = icmp eq ptr %type, %expected_type
  %same_weak = icmp eq ptr %weak, %expected_weak
  %any_weak = icmp eq ptr %expected_weak, null
  %right_weak = or i1 %same_weak, %any_weak
  %is_pinned = icmp ne ptr %address, @_Py_NoneStruct
  %right_signature = and i1 %right_type, %right_weak
  %is_right = and i1 %right_signature, %is_pinned
  br i1 %is_right, label %accept, label %no
accept:
  %data = call ptr @PyLong_AsVoidPtr(ptr %address)
  call void @set_word(ptr %table, i64 %k, ptr %data)
  %following = add i64 %k, 1
  br label %next
yes:
  ret i1 true
no:
  ret i1 false
}

; A new owner of `size` aligned bytes, or null with an exception set. Their address goes to `place`.
define internal ptr @allocate(ptr %take, i64 %size, ptr %place) {
  %is_small = icmp ult i64 %size, $POOLED_BYTES
  br i1 %is_small, label %small, label %pooled
small:
  %padded = add i64 %size, 64
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr null, i64 %padded)
  %no_bytes = icmp eq ptr %bytes, null
  br i1 %no_bytes, label %failed, label %align
align:
  %start = call ptr @PyBytes_AsString(ptr %bytes)
  %number = ptrtoint ptr %start to i64
  %raised = add i64 %number, 63
  %aligned = and i64 %raised, -64
  store i64 %aligned, ptr %place
  ret ptr %bytes
pooled:
  %pair = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %take, ptr @one_integer, i64 %size)
  %no_pair = icmp eq ptr %pair, null
  br i1 %no_pair, label %failed, label %unpack
unpack:
  %block = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %address = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %data = call ptr @PyLong_AsVoidPtr(ptr %address)
  store ptr %data, ptr %place
  call void @Py_IncRef(ptr %block)
  call void @Py_DecRef(ptr %pair)
  ret ptr %block
failed:
  ret ptr null
}

define internal void @fill_slot(ptr %array, i64 %offset, ptr %value) {
  call void @Py_IncRef(ptr %value)
  %slot = getelementptr i8, ptr %array, i64 %offset
  store ptr %value, ptr %slot
  ret void
}

; Make the tuple of result arrays, and put their addresses in `table`. Null with an exception set on failure.
define internal ptr @make_results(ptr %call, ptr %arguments, ptr %owners, ptr %starts, ptr %argument_table, ptr %table) {
entry:
  %c = load %Call, ptr %call
  %count = extractvalue %Call %c, 2
  %class = extractvalue %Call %c, 6
  %type_at = extractvalue %Call %c, 8, 0
  %weak_at = extractvalue %Call %c, 8, 1
  %host_at = extractvalue %Call %c, 8, 2
  %address_at = extractvalue %Call %c, 8, 3
  %owner_at = extractvalue %Call %c, 8, 4
  %records = call ptr @result_records(ptr %call)
  %results = call ptr @PyTuple_New(i64 %count)
  %no_results = icmp eq ptr %results, null
  br i1 %no_results, label %done, label %next
next:
  %k = phi i64 [0, %entry], [%following, %fill]
  %is_done = icmp eq i64 %k, %count
  br i1 %is_done, label %done, label %locate
locate:
  %place = getelementptr {ptr, ptr, i64, i64}, ptr %records, i64 %k
  %record = load {ptr, ptr, i64, i64}, ptr %place
  %type = extractvalue {ptr, ptr, i64, i64} %record, 0
  %weak = extractvalue {ptr, ptr, i64, i64} %record, 1
  %block = extractvalue {ptr, ptr, i64, i64} %record, 2
  %offset = extractvalue {ptr, ptr, i64, i64} %record, 3
  %is_donated = icmp slt i64 %block, 0
  br i1 %is_donated, label %donated, label %fresh
donated:
  %number = xor i64 %block, -1
  %argument = call ptr @word(ptr %arguments, i64 %number)
  %donor_slot = getelementptr i8, ptr %argument, i64 %owner_at
  %donor = load ptr, ptr %donor_slot
  %donated_start = call ptr @word(ptr %argument_table, i64 %number)
  br label %make
fresh:
  %block_owner = call ptr @word(ptr %owners, i64 %block)
  %block_start = call ptr @word(ptr %starts, i64 %block)
  br label %make
make:
  %owner = phi ptr [%donor, %donated], [%block_owner, %fresh]
  %start = phi ptr [%donated_start, %donated], [%block_start, %fresh]
  %data = getelementptr i8, ptr %start, i64 %offset
  call void @set_word(ptr %table, i64 %k, ptr %data)
  %address = call ptr @PyLong_FromVoidPtr(ptr %data)
  %array = call ptr @PyType_GenericAlloc(ptr %class, i64 0)
  %no_address = icmp eq ptr %address, null
  %no_array = icmp eq ptr %array, null
  %is_missing = or i1 %no_address, %no_array
  br i1 %is_missing, label %failed, label %fill
fill:
  call void @fill_slot(ptr %array, i64 %type_at, ptr %type)
  call void @fill_slot(ptr %array, i64 %weak_at, ptr %weak)
  call void @fill_slot(ptr %array, i64 %host_at, ptr @_Py_NoneStruct)
  call void @fill_slot(ptr %array, i64 %owner_at, ptr %owner)
  %address_slot = getelementptr i8, ptr %array, i64 %address_at
  store ptr %address, ptr %address_slot
  call i32 @PyTuple_SetItem(ptr %results, i64 %k, ptr %array)
  %following = add i64 %k, 1
  br label %next
failed:
  call void @Py_DecRef(ptr %address)
  call void @Py_DecRef(ptr %array)
  call void @Py_DecRef(ptr %results)
  ret ptr null
done:
  ret ptr %results
}

; Run the compiled function. False if it left an exception.
define internal i1 @run(ptr %call, ptr %table) {
  %c = load %Call, ptr %call
  %main = extractvalue %Call %c, 0
  %brief = extractvalue %Call %c, 4
  %handler = extractvalue %Call %c, 5
  %threads = extractvalue %Call %c, 9
  %context = alloca [$SLOTS x ptr]
  %self = call i64 @pthread_self()
  %thread = inttoptr i64 %self to ptr
  call void @set_word(ptr %context, i64 $FAILED, ptr null)
  call void @set_word(ptr %context, i64 $PARALLEL, ptr @parallel)
  call void @set_word(ptr %context, i64 $POLL, ptr @poll)
  call void @set_word(ptr %context, i64 $HOST, ptr @host)
  call void @set_word(ptr %context, i64 $HANDLER, ptr %handler)
  call void @set_word(ptr %context, i64 $THREAD, ptr %thread)
  call void @set_word(ptr %context, i64 $LAST_POLL, ptr null)
  call void @set_word(ptr %context, i64 $THREADS, ptr %threads)
  %is_brief = icmp ne i64 %brief, 0
  br i1 %is_brief, label %holding, label %released
holding:
  call void %main(ptr %table, ptr %context)
  br label %done
released:
  %state = call ptr @PyEval_SaveThread()
  call void %main(ptr %table, ptr %context)
  call void @PyEval_RestoreThread(ptr %state)
  br label %done
done:
  %failed = load i64, ptr %context
  %is_sound = icmp eq i64 %failed, 0
  ret i1 %is_sound
}

; A METH_FASTCALL builtin: the tuple of results, or None if the arguments are not the expected ones.
define ptr @invoke(ptr %self, ptr %arguments, i64 %count) {
entry:
  %description = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %call = call ptr @PyBytes_AsString(ptr %description)
  %c = load %Call, ptr %call
  %result_count = extractvalue %Call %c, 2
  %block_count = extractvalue %Call %c, 3
  %take = extractvalue %Call %c, 7
  %records = call ptr @result_records(ptr %call)
  %sizes = getelementptr [4 x ptr], ptr %records, i64 %result_count
  %arena_at = add i64 %count, %result_count
  %table_size = add i64 %arena_at, 1
  %table = alloca ptr, i64 %table_size
  %owners = alloca ptr, i64 %block_count
  %starts = alloca ptr, i64 %block_count
  %matches = call i1 @read_arguments(ptr %call, ptr %arguments, i64 %count, ptr %table)
  br i1 %matches, label %next_block, label %mismatch
mismatch:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
next_block:
  %taken = phi i64 [0, %entry], [%more_taken, %keep]
  %size_place = getelementptr i64, ptr %sizes, i64 %taken
  %size = load i64, ptr %size_place
  %start_place = getelementptr ptr, ptr %starts, i64 %taken
  %owner = call ptr @allocate(ptr %take, i64 %size, ptr %start_place)
  %no_owner = icmp eq ptr %owner, null
  br i1 %no_owner, label %clean_up, label %keep
keep:
  call void @set_word(ptr %owners, i64 %taken, ptr %owner)
  %more_taken = add i64 %taken, 1
  %has_all = icmp eq i64 %more_taken, %block_count
  br i1 %has_all, label %wrap, label %next_block
wrap:
  %arena = load ptr, ptr %start_place
  call void @set_word(ptr %table, i64 %arena_at, ptr %arena)
  %result_table = getelementptr ptr, ptr %table, i64 %count
  %results = call ptr @make_results(ptr %call, ptr %arguments, ptr %owners, ptr %starts, ptr %table, ptr %result_table)
  %no_results = icmp eq ptr %results, null
  br i1 %no_results, label %clean_up, label %compute
compute:
  %is_sound = call i1 @run(ptr %call, ptr %table)
  br i1 %is_sound, label %clean_up, label %discard
discard:
  call void @Py_DecRef(ptr %results)
  br label %clean_up
clean_up:
  %answer = phi ptr [null, %next_block], [null, %wrap], [%results, %compute], [null, %discard]
  %held = phi i64 [%taken, %next_block], [%block_count, %wrap], [%block_count, %compute], [%block_count, %discard]
  br label %next_owner
next_owner:
  %released = phi i64 [0, %clean_up], [%more_released, %release]
  %is_done = icmp eq i64 %released, %held
  br i1 %is_done, label %done, label %release
release:
  %old_owner = call ptr @word(ptr %owners, i64 %released)
  call void @Py_DecRef(ptr %old_owner)
  %more_released = add i64 %released, 1
  br label %next_owner
done:
  ret ptr %answer
}
