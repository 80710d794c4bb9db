meshard(1)

; Tests run the examples here, in meshard.5.scd, README.md and docs/. An example is a block between ``` lines.
; - In a block whose first line starts with "$ ", each "$ " line is a command (a last backslash continues it;
;   scdoc wants every backslash doubled), and the lines below it are what it prints, errors included. A line
;   "..." stands for any number of lines, and "..." within a line for any text. A command shown without
;   output only has to succeed. One that prints "error:" has to fail.
; - "$ cat NAME" of a file that does not exist yet creates it from the lines below.
; - A block whose first line starts with ">>> " is a REPL session.
; - A block with a line that declares a mesh is a program, and has to pass "meshard run".
; A page's examples run in order in one scratch folder, which holds examples/.

# NAME

meshard - plan, explain and run sharded array programs

# SYNOPSIS

*meshard* _command_ [_arguments_]++
*meshard* _file_*.shard* [_flags of run_]++
*meshard* [*--help* | *--version*]

# DESCRIPTION

*meshard* answers questions about arrays that are spread over a mesh of devices:
which device holds which elements, what it costs to change that, and what a
whole computation moves and needs. It reads and writes the notations of JAX,
XLA, Shardy, PyTorch and CuPy, and it can run its plans on real data.
*meshard*(5) describes the language of programs and the file formats.

Results go to standard output; notes, progress and errors go to standard error.
If the reader of a pipe goes away, *meshard* drops the rest of its results without a
word; a check that fails still gives its exit status. Text files may be UTF-8 or UTF-16, with any line ends.

With no arguments at a terminal, *meshard* starts the REPL. A file's name in place
of a command stands for *meshard run* and that file, so a program whose first line
is *#!/usr/bin/env meshard* can be made executable.

A flag's value follows it after a space or an equals sign, and *--* ends the flags.

*-h*, *--help*
	List the commands; after a command, its arguments and an example.

*--version*
	Print the version.

*--format* *text*|*json*|*yaml*|*tsv*
	How a command prints its report. *text*, the default, is for people and may
	change between versions. *json* and *yaml* hold the same keys, which scripts
	can rely on; sizes are in bytes. *tsv* is the report's main table, if it has one,
	whole and under a line of headings; a backslash, tab or line end in a cell is written as
	*\\\\*, *\\t* or *\\n*. A cell that a spreadsheet would take for a formula, such as *=1+1*,
	gets a backslash in front.

# PROGRAMS

*run*, *plan*, *hlo*, *export*, *search* and *test* take a _program_: a file, or *-* for standard input. It is in
the language of *meshard*(5), or is a StableHLO _module_, as
*jax.jit(f).lower(...).as_text(debug_info=True)* prints it; the content tells them apart.
An error in it is reported with its file, line and column, the source with a caret, and
the calls and loops that led there. A module's sizes are fixed, so *-D* and
*--device-count* are refused with one, except that *search* takes *--device-count*.

Not every command takes all of these flags; its *--help* lists those that it does.

*-e* _text_
	The program itself, in place of a file. Several are its lines.

*-D* _name_*=*_value_
	Override the program's *const* _name_. _value_ is an expression; where the const is
	a string, it needs no quotes. A _name_ that is no const is an error.

*--device-count* _n_
	Take a mesh size of -1 from _n_ devices. By default they are the devices found:
	the GPUs, or one without any.

*--processes* _n_
	Deal the devices to _n_ processes, in contiguous blocks, without MPI. This is what
	*process_count()* gives, and how many arrays an input *per process* has.

*--memory* _size_
	A device's memory, such as *80GiB*. A gathered copy is kept for a later use only while
	the plan stays within it, and is otherwise gathered again. *plan* says whether the
	result fits; the exit status is 0 either way.

*--max-bytes* _size_, *--max-memory* _size_
	Budgets for the bytes moved, summed over devices, and for a device's peak. They do not
	change the plan. Exceeding one fails as an assertion does, with status 1.

*--partitioner* *meshard*|*xla*
	Whose plan it is. *xla* predicts the collectives that XLA will make (docs/xla.md), and
	memory, time, assertions and budgets are then about those. *run* still executes meshard's plan.

*--dump-after* _pass_
	With *plan* or *hlo*, print the IR after *import*, *inline*, *propagate*, *expand*,
	*flatten-manual*, *isolate* or *canonicalize*, and stop. From *propagate* on, each value has
	its sharding. After *partition*, it is the program that each device runs, with its
	collectives, loops and shard types. The form is for people, and may change.

# TYPES, MESHES AND SHARDINGS

Commands take these as other tools print them. NOTATIONS in *meshard*(5) lists
every form. Put a paste in quotes, as the shell acts on its brackets.

_type_
	*f32[8,4]*, *bfloat16[8,4]*, *8x4*, *(8, 4)* or *tensor<8x4xf32>*; f32 if it
	names no dtype. JAX's *float32[8@x,4]* carries a sharding too.

_sharding_
	A PartitionSpec, NamedSharding, HLO sharding, Shardy attribute, list of DTensor
	placements, or index map.

*--mesh* _mesh_
	The axes, major to minor, as in *x=4,y=2*; or a mesh as JAX, Shardy or PyTorch
	prints it. One size may be -1, and is then taken from *--devices* or
	*--device-count*. It is not needed where the sharding brings its own mesh or devices.

*--devices* _ids_
	The device id at each mesh position, as in *3,1,0,2*; by default 0, 1, 2 and so
	on. Without *--mesh* it applies to the mesh that the sharding brings.

Numbers in HLO strings are mesh positions, as in JAX. Everywhere else a device
is its id. JAX prints a mesh of permuted devices just as it prints an ordered one,
so give *--devices* where the ids matter.

# COMMANDS

## meshard run

*meshard run* _program_ [*--input* _name_*=*_path_]... [*--output* _name_*=*_path_]... [_flags_]

Plans the program and executes it, with real data on every mesh device. For each output
it prints the sharding, the shard table and, up to 256 elements, the value. An input
with neither a source nor *--input* gets random values, seeded by its name, and a note
says so.

```
$ meshard run -e 'mesh m(x=2); input a: s32[4, 2] sharded P("x") = arange()' \\
    -e 'output r sharded P(None, "x") = a * 10' --isolate --verify --output r=r.npy
r: s32[4,2] sharded P(None, 'x')
  sharding={devices=[1,2]<=[2]}
  2 tiles of [4,1] (16 B), 1 copy

  device  index       replica  shape
       0  [0:4, 0:1]        0  [4,1]
       1  [0:4, 1:2]        0  [4,1]

  [[ 0 10]
   [20 30]
   [40 50]
   [60 70]]

16 B moved between devices, as counted
verified: every chunk agrees with an unsharded evaluation
```

Any number of mesh devices live on the physical ones: the GPUs, or the CPU. By default,
those on one physical device keep one copy of equal chunks and compute it once, so a
replicated array on 2,048 devices takes the memory of one. Besides its arrays, a
physical device holds at most 16 MiB of staging for a transfer, and a copy of any operand
whose strides a product or a sum cannot use.

A run that cannot fit is refused before it starts, with exit status 3 and the bytes
that it needs. On the host the bound is the least of the memory available, the
cgroup's limit, and *ulimit -v* and *-d*. Listing the work takes some hundreds of bytes
for each device in each step and for each piece of a transfer, which among thousands of
devices can be more than the arrays take. Such a run ends in the same way, once the list
has filled what is available.

Output files take their names only when all are complete, so an error or Ctrl-C leaves
earlier ones as they were, and an output may replace an input. A .safetensors file keeps
its other tensors and its metadata; if another run writes to it meanwhile, this one
fails. Replacing the program, the topology, one file of a
sharded input or checkpoint, or a file in another format than the output's, is refused.
Outputs are written even if an *assert* fails, so that they can be looked into.

*--input* _name_*=*_path_
	Read the input _name_ from a .npy file, a checkpoint, or a folder of chunk files, in
	place of its own source. See ARRAY FILES in *meshard*(5). A module's arguments answer
	to their own names and to *arg0*, *arg1* and so on.

*--input* _file_*.safetensors*
	Read every input that the file has a tensor for, by either name. A note lists the
	tensors that no input takes.

*--output* _name_*=*_path_
	Write the output _name_ whole, with partial values reduced, to a .npy or
	.safetensors file; or, if _path_ ends in */*, as a file for each chunk. A module's
	results answer to their own names and to *result0*, *result1* and so on.

*--output* _file_*.safetensors*
	Write every output to the file, under its own name.

*--backend* *auto*|*cpu*|*cuda*
	*auto*, the default, takes CUDA where a GPU is usable, and
	says so. *cuda* without one is an error.

*--isolate*
	Give every mesh device its own memory and work, as on separate hardware. The bytes
	moved are then counted as they are copied; otherwise the plan's figure is shown. The two
	differ only where data decides how often a loop runs, or which branch.

*--verify*
	Also evaluate the program unsharded and compare every chunk (VERIFICATION in
	*meshard*(5)), and check that an input's replicas in chunk files are equal. A
	difference gives exit status 1, and no output file is written. Where an error cannot be
	bounded, a note names the op, the status is 0 and *verified* is false.

*--repeat* _n_
	Execute _n_ times after a warm-up, and print the median time. Every repeat does all
	the work. Planning, making the inputs and file I/O are not timed.

*--threads* _n_
	The CPU threads of each process. The default is the cores that it may use, within
	its cgroup's quota, and at most one for each 64 MiB of memory available. The result
	does not depend on it.

*--topology* _file_, *--hardware* _name_
	Route transfers for that cluster's hosts (TOPOLOGIES in *meshard*(5)): an element
	crosses to a host at most once, and fans out there. With version 2, the plan is the
	quickest there, as in *plan*.

*--deterministic*, *--tf32*, *--self-send*
	See GPUS.

*--mpi*, *--no-mpi*, *--timeout* _seconds_
	See SEVERAL PROCESSES.

JSON has *backend*, *isolated*, *bytes_moved*, *execute_seconds*, *verified* (with *--verify*),
*shown* (the text of any *show*) and *outputs*. Each output has the keys of *layout*, and a small
one has *value* too, in which NaN and infinities are null. *tsv* lists every output's shards.

## meshard plan

*meshard plan* _program_ [*--hardware* _name_ | *--topology* _file_] [*--against* [_dump_]] [*--all* | *--brief*]

Plans a program without allocating an array, so the mesh and the arrays may be of any
size. It then prints what the program shows, and checks its assertions. For a program in
the language, the text report, or _page_, has:

- Each named value's type, sharding and bytes on a device. The shardings predict
  those that JAX would choose.
- Each step that moves data: its line, value, collective and mesh axes, the bytes
  that a device receives on average and that all receive together, and why it is
  needed. A line at the top says whose steps they are.
- Totals by collective and by mesh axes.
- The arrays that are live when a device's memory peaks. Inputs and outputs stay live
  throughout; the staging buffer of a transfer is not counted.
- The bytes moved, the peak and the flops of the busiest device.

Rows that differ only in the turn of a loop or the member of a family are printed
once: *layer[\*].q x80* stands for 80. Of a transfer's figures, "per device" is for one
of them and "in all" for all.

A warning names a value of 16 MiB or more that propagation leaves whole on every
device, or whose shards of 1 GiB or more it leaves replicated along some axis, unless
the program asks for that layout for an array of that shape.

Where XLA would carry out one of the program's reshards by full rematerialization, the
page ends with the constraint that avoids it, as *meshard reshard* gives it. *--hardware* or *--topology*
adds estimated times; see TOPOLOGIES in *meshard*(5). With *--hardware* or a file of version 2, the plan is the
quickest that fits rather than the one with the fewest bytes, and any program gets a module's page.

```
$ meshard plan examples/megatron_mlp.shard -D BATCH=8192 -D D=12288
Mesh m: data=2,model=4 (8 devices)
...
Transfers, as meshard would make them (XLA's may differ)
  line  value  collective  axes   per device    in all  share
    16  y      all-reduce  model     288 MiB  2.25 GiB   100%
          the contracted dimension is split over model, so each device has a partial sum
...
```

A module's page is in the terms of its Python, and has under 100 lines:

- The verdict: whether it fits in *--memory* or in a device of the cluster (the plan tries
  to), and if not, which remat, batch or mesh would; the peak, split into
  parameters, optimizer state, saved activations, gradients and temporaries; the bytes moved; and
  the flops. With hardware: the time of a step, its MFU, what bounds it, the transfers' exposed
  time by axis, and the links that each axis lies on. Transfers then rank by exposed time.
- Notes on what the totals assume. A loop counts as often as it runs, but once where that
  depends on data. Of branches, the dearest counts. A Pallas kernel for TPUs counts by
  the flops of its *cost_estimate*. Any other custom call counts as free, and so do copies
  to and from the host. The notes name the calls of each kind.
- The arguments, the largest first. Those that differ only in numbers are one row, with
  *\** for the numbers. Optimizer state, known by a key such as *opt_state* or *optimizer*,
  is added to the parameter that has its name, shape and sharding.
- The transfers, the dearest first, by the innermost line of your own Python. Each has
  its reason, how often it runs, and what a device receives over all those times.
- The largest arrays that are live at the peak, and the reshards that XLA would make by
  full rematerialization.

*--all*
	List every row of a module's page, with names in full.

*--brief*
	Print the verdict and all arguments and transfers, by file and without line numbers or
	reasons. This page changes only when the plan does, so *test* records it for a module.

*--against* [_dump_]
	Print XLA's bytes beside the plan's by source line, the greatest waste first, and the
	one-line changes that would make XLA move less, each with what it saves. _dump_ is the
	compiled module, or a folder of dumps, as for *explain*; without one, the prediction serves.
	With *--partitioner xla*, it is the prediction that stands beside the dump. A line's reason
	is that of its dearest collective, or names the one that is predicted in its place.

*--format* *html*
	Print one self-contained page, with a timeline, the memory curve, transfers by source line
	and a picture of each value's layout. See docs/models.md.

JSON and YAML summarise nothing. Their keys are:

*partitioner*
	*meshard* or *xla*.

*inputs*, *outputs*, *values*
	By name, in the program's order: *type*, *spec*, *hlo*, *sdy*, *mesh*, *bytes_per_device* and
	*line*. A notation is null where it cannot express the layout. *values* has each name's
	last binding at the top level, and those inside calls under their paths. For a module
	it has every result of every op, with its *result* number and its Python *source*.

*steps*
	In order: *op*, *value*, *line*, *axes*, *bytes_moved*, *reason*, *times* and *source*. *op* is
	*all-gather*, *all-to-all*, *all-reduce*, *reduce-scatter*, *collective-permute*, *exchange*
	(point to point) or *slice* (local, so it moves nothing). *bytes_moved* includes *times*,
	which is 0 in a branch that does not count. *source* is a Python file and line, or
	null. This is the table that *tsv* prints, with the last two only for a module.
	In XLA's plan, *rematerializes* marks the steps of a full rematerialization.

*bytes_moved*, *by_collective*, *by_axes*
	What all devices receive from other devices; and for each group, its *steps* and
	*bytes_moved*.

*argument_bytes_per_device*, *peak_bytes_per_device*, *live_at_peak*, *fits_in_memory*
	The peak counts a donated argument and its result once. *live_at_peak* lists each
	array's *value* and *bytes_per_device*. *fits_in_memory* needs *--memory* or a cluster.
	What a module offloads to the host is in none of these, but in *peak_host_bytes_per_device*.

*memory_at_peak*, *changes_to_fit*
	With *--memory* or a cluster. The first has *parameters*, *optimizer_state*, *other_arguments*,
	*saved_activations*, *gradients* and *temporaries*. The second is empty if the plan fits. A
	change has its *kind* (*remat*, *batch* or *mesh*), the *change* itself, *peak_bytes_per_device*,
	*fits_in_memory*, *estimated_seconds* or null, and *planned*, which is false for a rough figure.

*estimated_seconds*, *mfu*, *bound_by*, *seconds_in*, *seconds_by_axes*
	The first with any cluster, and the others with version 2. *bound_by* is *compute*,
	*memory bandwidth* or *communication*. *seconds_in* has *products*, *attention*, *memory_bound_ops*
	and *exposed_transfers*, which add up to the step. Each group of axes has *seconds* and *exposed_seconds*.

*flops_per_device*, *matmul_flops_per_device*
	The second counts only products and convolutions, at two flops a term.

*free_calls*
	For a module, every custom call that counts as free: its target, and its kernel's name.

*against*
	With that flag: *dump*, *xla_bytes*, *predicted_bytes*, *plan_bytes*, *notes*, *lines* and *fixes*. A line
	has *source*, *xla_bytes*, *plan_bytes*, *fixed_bytes*, *waste*, *collective* and *reason*; *tsv* prints
	these. A fix has *kind*, *name*, *source*, *line*, *type*, *from*, *to*, *code*, *bytes_saved* and
	*memory_added*. Its *kind* is *shard_input*, *add_constraint*,
	*change_constraint*, *remove_constraint* or *split_each_shard*.

*notes*, *warnings*, *shown*
	What the totals assume, the warnings, and the text of the program's *show* statements.

## meshard hlo

*meshard hlo* _program_ [*--partitioned*] [*--explicit-devices*]

Prints the program as an HLO module that XLA parses and verifies. The entry's
parameters are the inputs, in order, and each value carries its propagated
*sharding=*. Its numbers are positions in the largest mesh. A layout that HLO cannot
express is given under *frontend_attributes* instead, and *random* is a custom call.
Assertions are checked, but nothing is shown.

A StableHLO module is printed with its calls inlined. Any program that has a loop, a branch or an
op such as convolution or sort is refused; *--dump-after=propagate* prints any module with its
shardings.

*--partitioned*
	Print what one device does instead: local shapes (the largest, where they
	differ) and each collective with its groups. This reads like HLO, but is not for
	XLA: offsets that depend on the device are left out, *exchange* is a
	point-to-point transfer, and *view* stands for any mix of slicing, padding, tiling
	and joining. Its *reads=* has a bracket for each dimension, in global indices:
	*[0:4=d1[2:6]]* says that indices 0:4 read 2:6 of the source's dimension 1.

*--explicit-devices*
	List devices one by one, not as an iota.

```
$ meshard hlo examples/basic_1d.shard --partitioned --explicit-devices
HloModule partitioned, num_partitions=2

ENTRY %main {
  %a = f32[4,10] parameter(0), sharding={devices=[2,1]0,1}, ...
  %b = f32[4,10] parameter(1), sharding={devices=[2,1]0,1}, ...
  %r = f32[4,10] add(%a, %b), sharding={devices=[2,1]0,1}, ...
  ROOT %r.1 = f32[8,10] all-gather(%r), channel_id=1, replica_groups={{0,1}}, ...
}
```

## meshard export

*meshard export* _program_ [*--annotated*] [*--format* *text*|*json*|*yaml*]

Prints the plan as a StableHLO module that XLA compiles with nothing left to partition. Its
*@main* has the program's signature, names, donations and locations, and is one
*sdy.manual_computation* over every mesh axis. Inside are local ops, loops that are still
loops, and only all-gather, all-reduce, reduce-scatter, all-to-all and collective-permute.
Custom calls are copied, on local shapes. Exports have run only on XLA's CPU devices.

Uneven shards are padded and masked, and an exchange becomes rounds of permutes. A few more
bytes are moved where that saves collectives, so the plan can differ from that of *plan*. A note
gives the exported bytes and collectives; *--max-bytes* and assertions hold for those
bytes. Nothing is shown.

An input or output that is declared with uneven shards, with an index map, or on a mesh
that lacks some of the program's devices is refused, since JAX could not hold it. The
error gives a sharding that would do. One that is left open is cut back to even shards.

Where devices disagree on a condition within a *shard_map*, each computes all branches. A
side effect under such a condition is refused.

*--annotated*
	Print the whole program instead, with the sharding that propagation gives each value,
	for XLA to partition; it takes no *--hardware*. A module keeps its own text. The shardings of constants stay
	open, and the results of loops, branches, barriers and custom calls get none.

*--hardware* _name_, *--topology* _file_
	Export the plan that *plan* makes for that cluster.

*--format* *json*|*yaml*
	Print an object with *module*, *devices*, *bytes_moved*, *collectives* and
	*planned_bytes_moved*, which is what ideal transfers would move. With *--annotated*
	it has only the first two.

```
$ meshard export examples/basic_1d.shard
module @program attributes {mhlo.num_partitions = 2 : i32, ...} {
  sdy.mesh @mesh = <["x"=2]>
  func.func public @main(%arg0: tensor<8x10xf32> ...
    %2 = sdy.manual_computation(%arg0, %arg1) in_shardings=...
      %0 = stablehlo.add %arg2, %arg3 : tensor<4x10xf32> ...
      %1 = "stablehlo.all_gather"(%0) {all_gather_dim = 0 : i64, ...
      sdy.return %1 : tensor<8x10xf32>
...
note: the exported module moves 320 B in 1 collective on 2 devices
```

## meshard search

*meshard search* _program_ (*--hardware* _name_ *--device-count* _n_ | *--topology* _file_) [_flags_]

Finds the mesh, of up to three axes, and the shardings with which the program takes least
time and fits in a device's memory at its peak. It prints that plan beside the best of data
parallelism, FSDP, context parallelism, Megatron with and without sequence parallelism, expert
parallelism, their mixtures and the program's own shardings, none of which is better. Then come
rules by name for *params* and *convert*, constraints by source line, and Python for JAX.
Where a mesh axis only repeats the work, it says how few devices would do as well.
docs/search.md has the method and its limits.

The program's annotations and *shard_map* regions are kept, and so is the mesh that they are
on. A donated argument and its result get the same sharding. *show* and *assert* are left out,
and there are no *--max-bytes* and *--max-memory*. If nothing fits, the status is 1, no file is
written, and the page says what would fit.

*--hardware* _name_, *--topology* _file_
	The cluster, as for *plan*.

*--device-count* _n_
	How many devices to use. By default they are those of *--mesh*, of the shardings that are
	kept, of the topology, or else of the program's mesh.

*--mesh* _mesh_
	Use this mesh, with at most eight axes of more than one device.

*--memory* _size_
	A device's memory, in place of the cluster's.

*--fresh*
	Ignore the program's shardings and mesh, and turn each *shard_map* into ops on whole arrays.
	A program with a *change_mode* is refused.

*--partitioner* *xla*
	Compare plans by what XLA is predicted to make of their rules and constraints.

*--export* _file_
	Write the plan as StableHLO, as *export* does.

*--rules* _file_
	Write the rules.

*--time-limit* _time_
	Settle for the best plan found after so many seconds, or a time such as *500ms* or *2min*.
	The usual plans are still made. Without a limit, the same input gives the same answer.

*--threads* _n_
	Search on _n_ threads. By default there is one for each core.

*--format* *json*|*yaml*
	Print the keys of *plan*, and *mesh* (sizes by axis), *lower_bound_seconds*, *alternatives*,
	*why*, *rules*, *constraints*, *python*, *meshes*, *meshes_searched* and *ran_out_of_time*. An
	alternative has *name*, *mesh*, *estimated_seconds*, *exposed_seconds*,
	*peak_bytes_per_device*, *fits_in_memory* and *bound_by*. Null, or the same without a name, are
	*under_xla*, the prediction for the rules and constraints, and *on_more_devices*, where nothing
	fits. A constraint has *line*, *source*, *type*, *spec*, *code*, and whether it *replaces* one
	of the program's.

```
$ meshard search -e 'input x: bf16[65536, 1024]; input w: bf16[1024, 4096]; output y = x @ w' \\
    --hardware h100 --device-count 8
Best on 8 devices of h100: mesh data=8, ... a step, in 88 MiB of 74.5 GiB.
...
  rules:
    - match: ["x"]
      sharding: "P('data')"
...
```

## meshard layout

*meshard layout* _type_ [_sharding_] [*--mesh* _mesh_] [*--devices* _ids_] [_flags_]

Shows a sharding in every notation, and who holds what, as a picture and as a table.
Where a notation cannot express the layout, the report says why. Where sizes do
not divide, it names the rule that cut them and the sizes that JAX would accept.
One of _type_, _sharding_, _mesh_, _ids_ and _other_ may be *-* for standard input.

```
$ meshard layout 4x2 "P('y')" --mesh x=2,y=2 --ascii
f32[4,2] on mesh x=2,y=2: 2 tiles of [2,2] (16 B), 2 copies

spec          P('y', None)
hlo           {devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}
...
dtensor       (Replicate(), Shard(dim=0))
...
    +---------+
0:2 |   0,2   |
    +---------+
2:4 |   1,3   |
    +---------+

device  index       replica  shape
     0  [0:2, 0:2]        0  [2,2]
     1  [2:4, 0:2]        0  [2,2]
     2  [0:2, 0:2]        1  [2,2]
     3  [2:4, 0:2]        1  [2,2]
```

A cell of the picture lists the devices that hold it: *0,2* and *0-7* hold copies,
and *0+1* hold terms of a sum. The last two dimensions that are cut run down and
across, and earlier ones get a grid for each of their parts. Strided chunks are
drawn index by index. The middle of a large picture or table is left out. At a
terminal, cells are coloured by their lowest device unless *NO_COLOR* is set.

A chunk's replica id counts the earlier mesh positions that hold the same index.

*--print* *spec*|*hlo*|*hlo_explicit*|*hlo_mesh*|*sdy*|*dtensor*|*index_map*
	Print just that notation, as one line. It is an error if the notation cannot
	express the layout.

*--equals* _other_
	Compare with another sharding by placement: exit 0 if every device holds the
	same elements with the same meaning, and 1 if not, showing the first device that
	differs. The notation, axes of size 1 and the way elements are cut into chunks
	make no difference. Nor does a cluster, and a note says so.

*--all*
	List every row of the table, and cut no notation short.

*--ascii*
	Draw with plain ASCII and no colour.

*--device-count* _n_
	The number of devices, for a mesh size of -1. The default is 1.

*--topology* _file_, *--hardware* _name_
	Also list what each host of this cluster must load. See TOPOLOGIES in *meshard*(5).

*--format* *svg*
	Print the picture as an SVG document; with *--equals*, both pictures.

```
$ meshard layout 8x4 '{devices=[2,4]<=[4,2]T(1,0)}' --mesh x=4,y=2 --print spec
P('y', 'x')
$ meshard layout 6 "P(('x', 'y'))" --mesh x=2,y=2 --equals '[Shard(0), Shard(0)]' || echo $?
different: first at device 1
...
1
```

JSON has *type*, *shape*, *mode*, *mesh* (*axis_names*, *axis_sizes*, and *device_ids*, null
if they count from 0), *notations* (by the names of *--print*, null where one cannot express
the layout) and *shards*. That has a row for each chunk, by device id: *device*, *index*
(start, stop and step for each dimension) and *replica_id*. Outside REPLICA mode a row also
has *part*; overlapping chunks with the same part are copies of one partial value.

With *--equals*, JSON has *equal*, the two *modes*, and *first_difference*: null, or the
*device* with its *chunks* and *other_chunks*.

## meshard reshard

*meshard reshard* _type_ _from_ _to_ [*--mesh* _mesh_] [*--devices* _ids_] [_flags_]

Plans the move of one array from one layout to another: pictures of both, each
step, the bytes beside their lower bound, and the busiest sender and receiver.
Either layout may be in any notation and any mode. A _type_ that carries a
sharding stands for _from_ too. No array is allocated, and pairs of devices are
not enumerated unless *--transfers* or *--run* needs them.

```
$ meshard reshard 16x16 "P('x')" "P(None, 'y')" --mesh x=4,y=2
...
step  op          axes  bytes
   1  slice       y       0 B
   2  all-gather  x     3 KiB

moved             3 KiB (lower bound 3 KiB)
busiest sender    device 0, 384 B
busiest receiver  device 0, 384 B

XLA would do this by involuntary full rematerialization, moving 6 KiB.
In JAX, this brings it down to about 3 KiB:
    x = with_sharding_constraint(x, P('x', 'y'))
```

Bytes are what devices receive from other devices, summed over the mesh. Each
element that a device needs and lacks reaches it once, and the replicas that hold
it share the sending evenly. Equivalent layouts have no step: the result is a view.
The lower bound is worked out apart from the plan, from who holds and who needs each element.

Partial values are folded once, by receivers that each take an even share, and
the result is passed on. A device first folds its own chunks; parts fold in
ascending order. Where the target is partial too, only the folded array is
defined: parts stay where they are when that is free, and the rest are pooled or,
where that is cheaper, copied.

A step is named by its effect on the layouts: *slice* (local), *all-gather*,
*all-to-all*, *all-reduce*, *reduce-scatter*, *collective-permute*, or else *exchange*. Where
replicas would repeat each other's work, a step moves less than the collective of
that name: an all-reduce over 4 devices with 2 replicas moves the array 10 times,
not 12.

The advice on XLA is that of *meshard explain*. *meshard plan* gives it too, for
constraints, outputs and the operands of elementwise operations.

*--to-mesh* _mesh_, *--to-devices* _ids_
	Put _to_ on another mesh, or on other devices. They may be the source's
	devices, overlap them or be apart. *--to-mesh* alone numbers its devices from 0.

*--transfers*
	List who sends which slice to whom, in rounds. In a round, a device sends to at
	most one other and receives from at most one. The action is *copy*, *fold* (partial
	values) or *forward* (what an earlier round delivered).

*--run*
	Execute it on test data, each device with memory of its own; compare every chunk
	with the unsharded array; and report the median time of three runs. Wrong data
	gives status 1. Beyond source and target, a device stages at most 16 MiB.

*--backend* *auto*|*cpu*|*cuda*
	Where *--run* executes.

*--topology* _file_, *--hardware* _name_
	Place the devices on hosts, split the bytes into within and between hosts, and
	estimate the time. See TOPOLOGIES in *meshard*(5).

*--ascii*
	Draw with plain ASCII and no colour.

*--format* *tsv*|*svg*
	The table of steps, or with *--transfers* that of transfers; or the two pictures.

```
$ meshard reshard 9 '{0: s_[::2], 1: s_[1::2]}' '{0: s_[:6], 2: s_[3:]}' --transfers --run
...
ran               in ... on cpu, copying 36 B between devices; every chunk verified

round  from  to  index    bytes  action
    0     1   2  [3:8:2]   12 B  copy
    1     0   2  [4:9:2]   12 B  copy
    1     1   0  [1:6:2]   12 B  copy
```

JSON has *type*; *from* and *to* (*mesh*, *mode*, and *spec* or null); *steps* (*op*, *axes*,
*bytes_moved*); *bytes_moved* and *lower_bound*; *max_bytes_sent* and *max_bytes_received*, with
their devices in *busiest_sender* and *busiest_receiver*; and *staging_bytes*. Where they
apply, it also has *transfers* (*from*, *to*, *index* in global coordinates, *round*, *action*),
*run* (*backend*, *verified*, *bytes_moved*, *execute_seconds*) and *xla_rematerialization*
(*xla_bytes*, *fix*, *fixed_bytes*). That of *meshard plan* has a list,
*xla_rematerializations*, whose entries add *value*, *line*, *count*, *from* and *to*.

## meshard explain

*meshard explain* [_file_ [_later_]] [*--mesh* _mesh_] [*--shape* _type_]... [*--max-bytes* _size_] [_flags_]

Reads a log or a dump, from standard input if _file_ is *-* or missing, and reports
XLA's "Involuntary full rematerialization" warnings, JAX's errors about a size that does not
divide, and the HLO, StableHLO and out-of-memory reports in it. All else is ignored. It
streams, in bounded memory, and takes UTF-8 or UTF-16, wrapped lines, launchers' prefixes
and lines wrapped in JSON, as Docker and cloud consoles keep them.

```
$ meshard explain examples/train.log --mesh data=4,model=2
Involuntary full rematerialization, 2 times from line 2
  op_name   jit(train_step)/sharding_constraint
  value     sharding_constraint.0, sharding_constraint.2
  type      bf16[32,2048,4096], or less if uneven: the warning gives one shard, bf16[8,2048,4096]
  from      P('data', None, None)
  to        P(None, None, 'model')
  XLA moves 3 GiB, 2.0 times the minimum of 1.5 GiB
  fix       add this between the two, and XLA moves about 1.5 GiB:
            x = with_sharding_constraint(x, P('data', None, 'model'))
...
```

*Warnings* with the same shardings, type and *op_name* are reported once. The fix comes
from a search over specs of whole axes, with a model of what the partitioner of
JAX 0.10 can do without falling back: the cheapest single constraint, or else the
cheapest pair. Its bytes are an estimate. A note says when only an older XLA needs the fix.
A warning that covers fewer devices than
*--mesh* comes from inside one device group and does not tell the global shape; give
the full specs to *meshard reshard* instead. Without a device list, only the shape
and XLA's bytes can be told.

For each *module* there is a table of its annotated values, with specs and bytes per
device, and one of its collectives, with mesh axes and bytes, both largest first.
Rows that differ only in name are merged, and scalars are left out. Types of values
are global: those of a partitioned module's parameters are multiplied by their
tiles. A collective's bytes are summed over all devices, at the best that the
collective allows. One that cannot be read
is listed first, with the reason, and is in no total. Shardy's own collectives, such as
*sdy.all_gather*, are sized in the same way, and listed with the whole array's type.
Totals by axes and by kind follow. Text cuts long names to fit 120 columns; the other formats do not.

A *compiled module*, the text of *jit(f).lower(...).compile().as_text()*, tells what the job
moves in one call. A collective counts as often as it runs, through nested loops and called
computations, and a note says where that took an assumption:

- A loop without XLA's *known_trip_count* counts from 0 to the constant that its condition
  compares with. If the condition is anything else, or the module is StableHLO, it counts once.
- Of a conditional, the branch that moves the most counts. The others run 0 times.

If the dump has sources, a third table gives each collective its Python file and line: the
innermost frame outside JAX and installed packages. A note also says when a dump is cut
short, and when its module is not partitioned yet and so lacks XLA's collectives.

_file_ may be a *folder*, such as that of *--xla_dump_to*. Its files that end in
*after_optimizations.txt* are read or, if it has none, those that end in *.txt*, *.hlo* or *.mlir*.

With _later_, a second dump or folder, the report is a *comparison*: the runs and bytes that
changed, by kind and axes and by source line, the largest change first. Modules are paired
by name, unless each side has only one.

*--max-bytes* _size_
	Exit with status 1 if a module moves more, summed over devices. In a comparison it applies
	to _later_. The status is 2 if there is no module, or if one within the budget is cut
	short or not partitioned yet. An uncounted loop or a collective of unknown size gives a warning.

*--hardware* _name_, *--topology* _file_
	Estimate each collective's time, and their sum, on these chips or on a cluster of version 2.
	JSON then has *estimated_seconds* for one run of a collective and for a module, the module's *hardware*
	and *links*, and in a comparison *seconds_before* and *seconds_after*.

*--mesh* _mesh_
	The mesh to name axes by. Without it, a module's own Shardy mesh is used, or a
	mesh with axes a, b, c is inferred.

*--shape* _type_
	The whole array's type, for old warnings that give none, and for uneven arrays,
	where shard times tiles is too large. It may be repeated; each warning takes
	the first that fits.

*--all*
	List every row of a table, not just the first 30.

JSON has *findings*, *modules*, *lines* and *left_out* (see LIMITS in *meshard*(5)). What cannot
be told is null. Findings, values and collectives all have *count*, their first *line*
and up to eight *names*.

A finding has *kind*, *op_name*, *mesh*, *type*, *shape*, *from* and *to* (notations, as in
*meshard layout*; only *spec* and *hlo* without a shape), *xla_bytes*, *lower_bound*, *fix* (the
specs to pass through, in order), *fixed_bytes* and *notes*.

If there are such errors, *indivisible* lists each with *count*, *line*, *shape*, *mesh*, *spec*
and the *tiles* of each dimension, or with the *problem* that kept it from being read.

A module has *name*, *count*, *mesh*, *values* (*type*, *spec*, *sharding* as written,
*bytes_per_device*), *collectives*, *bytes_moved*, the same *by_collective* and *by_axes*,
*unreadable_collectives*, *cut_short*, *awaits_partitioning*, *notes* and, in a folder, its *file*. A row that could
not be read has a *problem*.

A collective has *op*, *type*, *axes*, *group_size*, the *bytes_moved* by one run, and the *times* that
its *count* instructions run in all. Its *sites* divide those runs by Python line: each has
*source*, *name*, *line*, *times*, and the *bytes_moved* by all of its runs.

A comparison's JSON has *comparisons*, each with *name*, *bytes_before*, *bytes_after*, *notes*,
and the *collectives* and *sources* that changed. Each of those has its *collective* or *source*,
*times_before*, *times_after*, *bytes_before* and *bytes_after*.

## meshard model

*meshard model* _config_ *--batch* _n_ *--sequence* _n_ [*--mesh* _mesh_] [*--remat* _policy_] [*--step* _kind_]

Prints a program for one step of the model that a Hugging Face _config.json_ describes. _config_ is that
file, its folder, or *-*. Its *model_type* is *llama*, *mistral*, *mixtral*, *qwen2*, *qwen3*, *gemma*, *gemma2*,
*gemma3_text*, *gpt2* or *gpt_neox*. A note names what the program leaves out. Every size is a *const*, which
*-D* overrides. See docs/models.md.

*--mesh* _mesh_
	Sizes for any of *data*, *fsdp*, *context*, *expert* and *tensor*, which mean what they do in
	MaxText. By default there is one device.

*--batch* _n_, *--sequence* _n_
	The sequences of a step, over all devices, and the tokens of each.

*--remat* *none*|*minimal*|*mlp*|*full*
	What the backward pass computes again: nothing; all but products; all but q, k, v and
	attention's result; or, by default, each whole layer.

*--step* *train*|*prefill*|*decode*
	By default, training with Adam. Decoding makes one token for each sequence.

```
$ meshard model examples/models/llama-3-8b.json --mesh fsdp=8 --batch 16 --sequence 8192 \\
    | meshard plan - --hardware h100
...
Fits:    yes, ...
...
Time:    about ... a step on h100 (1 host of 8 devices), at ...% MFU; bound by compute
...
```

## meshard params

*meshard params* _source_ [*--mesh* _mesh_] [*--naive*|*--replicated*|*--rules* _file_|*--stored*]

Shards every tensor of a model, and prints its sharding, the shape and bytes of
its shard on the fullest device, and how many copies of it there are; then the
totals. _source_ is any of the CHECKPOINTS of *meshard*(5), of which only the headers
are read; a _config.json_ that *model* takes, for the tensors that transformers would save;
or a YAML or JSON tree of types. A checkpoint's tensors are listed by
name, with numbers in order, and a tree's as they are written.

A tensor is flagged if it has 16 MiB or more and is whole on each of several
devices, if JAX would refuse a size that does not divide, if it is padded, or if no rule
matches it. Padding counts towards a device's bytes.

*--mesh* _mesh_, *--devices* _ids_, *--device-count* _n_
	The mesh. By default it has one axis, _batch_, over the devices found.

*--naive*
	The default: split the first dimension over the first mesh axis if it divides,
	and replicate the tensor otherwise.

*--replicated*
	Put every tensor whole on every device.

*--rules* _file_
	Shard by name: see PARAMETER TREES AND RULES in *meshard*(5). A rule that decides
	no tensor draws a warning, as does a tensor without a rule, which is replicated.

*--stored*
	Keep the shardings that _source_ has: those of a folder that *convert* wrote, on
	its own mesh, or those written in a tree.

*--memory* _size_
	Exit with status 1 unless the fullest device's bytes fit in _size_, such as
	*80GiB* or *96GB*. Gradients and activations do not count; *model* and *plan* have those.

*--optimizer* *adam*
	Count two f32 moments of each float tensor, and an f32 copy of one that is narrower, all
	sharded as it is. JSON then has *optimizer\_bytes\_per\_device*.

*--group*
	Print one row for tensors that differ only in the numbers in their names. Its
	bytes are their sum.

*--shards*
	Also list the device, index and replica id of each chunk. In *tsv*, this table
	takes the place of the other.

JSON has *mesh*, *tensors*, *parameters* (elements in all), *bytes* (of one copy),
*bytes\_per\_device* and *fullest\_device*, *replicated\_bytes*, *unused\_rules* and, with
*--memory*, *memory* and *fits*. A tensor has *name*, *type*, *shape*, *sharding* (as in the
table), *spec* (null if there is none), *shard\_shape*, *bytes\_per\_device*, *copies*,
*flags* (of *replicated*, *uneven*, *padded* and *unmatched*) and, with *--shards*, *shards*.

```
$ meshard params examples/params/llama-70b.yaml --mesh tp=16 \\
    --rules examples/params/llama.rules.yaml --group --memory 80GiB
...
model       723 tensors, 70,553,706,496 parameters, 131 GiB
mesh        tp=16 (16 devices)
fullest     8.37 GiB on every device
replicated  2.52 MiB of that; an even split would be 8.21 GiB
memory      fits in 80 GiB, with 71.6 GiB to spare
```

## meshard convert

*meshard convert* _source_ _dest_ [*--mesh* _mesh_] [*--naive*|*--replicated*|*--rules* _file_|*--stored*]

Writes the checkpoint _source_ in another layout: _dest_ becomes a folder with a
safetensors file for each device and a manifest (CHECKPOINTS in *meshard*(5)). Where
_dest_ ends in *.safetensors*, it becomes one file of whole tensors. No bit of a tensor
changes. The data streams through a few MiB of buffers, and a terminal shows the
progress. Checksums that _source_ has are verified on the way. The mesh and the
shardings are chosen as for *meshard params*.

A tensor that is split unevenly draws a warning with the shard counts that would be
even. So do units that land apart: with 9 query heads and 3 key-value heads over
*tp=4*, a device gets query heads whose keys are on another. The files are complete
even then, but code that computes on one device's file gives wrong results.

If _source_ is a folder with a _config.json_, its configuration, tokenizer, model code
and licence are copied into a _dest_ folder.

The work is done in a hidden folder beside _dest_, which takes that name in one step
when it is complete. So Ctrl-C, a kill or a full disk leave _source_ and an earlier
_dest_ as they were. Like *cp*(1), *convert* does not wait for the disk, unless _dest_ is
_source_ itself: run *sync*(1) before removing the original.

*--self-contained*
	Store every device's chunks in its own file. By default, what several devices
	hold alike is stored only by the first of them in the mesh.

*--for* *torch*|*transformers*
	Write a folder for another loader. With *torch* it has the files that
	*HuggingFaceStorageReader* of *torch.distributed.checkpoint* (DCP) loads into any
	placement. Each element is stored once and without padding, and a chunk with a stride is
	refused. With *transformers* it has whole tensors for *from\_pretrained*: in
	_model.safetensors_, or above 5 GB in several files with an index. The configuration is
	then also taken from beside a _source_ that is a file.

*--config* _path_
	Copy the configuration and tokenizer from this folder, and not from _source_.

*--from-rules* _file_, *--from-mesh* _mesh_
	_source_ is a folder in which another tool wrote a safetensors file for each rank, cut
	as these rules cut on this mesh. See "Rank files" in *meshard*(5).

*--force*
	Replace _dest_, which may be _source_ itself. A folder is replaced only if it holds
	nothing but what *convert* wrote. An empty one needs no *--force*.

JSON has *path*, *tensors*, *files* and *bytes* (of tensors written).

```
$ meshard run -e 'mesh m(x=1); output w = ones((8, 4))' --output w=model.safetensors
$ meshard convert model.safetensors model-tp4 --mesh tp=4
wrote model-tp4: 1 tensor, 128 B in 4 files for mesh tp=4
$ meshard convert model-tp4 whole.safetensors
wrote whole.safetensors: 1 tensor, 128 B
$ cmp model.safetensors whole.safetensors
$ meshard convert model-tp4 model-dcp --for torch --mesh fsdp=2 --naive
wrote model-dcp: 1 tensor, 128 B in 2 files for mesh fsdp=2
```

## meshard test

*meshard test* _path_... [*--update*] [*--max-bytes* _size_] [*--max-memory* _size_] [_flags_]

Checks each *.shard* file and *.mlir* module at or below each _path_: its assertions must
hold, and what it prints must equal the *.golden* file beside it. A difference is shown as
a diff; spaces at the end of a line make none. A missing golden file fails, and so does a _path_ without tests. Hidden
files and folders are passed over. GOLDEN FILES in *meshard*(5) says what is
recorded, and how a test chooses.

To guard a training step in CI, lower it to _step.mlir_ there and run *meshard test
step.mlir* against a committed _step.golden_. In a folder that also has *.shard* files, a
module without a golden file is passed over with a note. The _path_ *-* checks only the
assertions and budgets of a program on standard input.

*--update*
	Write the golden files that are missing or differ. A failed assertion or an
	unexpected error still fails, and is not recorded. A file that cannot be written
	gives status 3. A warning names each error that is recorded as a test's answer.

*--max-bytes* _size_, *--max-memory* _size_, *--memory* _size_, *--partitioner* _name_, *--dump-after* _pass_
	As under PROGRAMS, for each test that does not give its own. A test whose command
	is refused only because of them fails, and the refusal is not recorded.

*--hardware* _name_, *--topology* _file_
	As for *plan*, likewise.

*--junit* _file_
	Also write the results as JUnit XML. Of existing files, another XML document and a
	file that is not named *.xml* are refused, unless they are such reports.

*--jobs* _n_
	Run _n_ tests at once. The default is one for each core.

JSON has the counts *passed*, *updated* and *failed*, and *tests*, each with its *path*
and *outcome* and, if it failed, *cause* and *details*.

```
$ cat halves.shard
mesh m(x=2)
input a: f32[8] sharded P("x") = arange()
output total = sum(a)
assert count("all-reduce") == 1
assert allclose(total, 28)
$ meshard test halves.shard --update
updated halves.shard
1 test: 1 updated
$ meshard test halves.shard
1 test: 1 passed
```

## meshard repl

*meshard repl* [_file_] [*--device-count* _n_] [*--processes* _n_]

Takes the language of *meshard*(5) one statement at a time, after those of _file_.
A line continues while a bracket or a brace is open. An indented block ends at a line
that is not indented, or at an empty one that you type; a paste may have empty lines in it. An entry that fails, or
that Ctrl-C stops, changes nothing. An input or output may be declared again; the
earlier input is then renamed, and what was made from it stays as it is.

An expression on its own prints its type, sharding and grid, and its elements if
they are few and cheap to compute. Other arrays are planned but never allocated,
until *show value(*_x_*)* or *allclose* asks for their elements; then only what those
depend on is computed. Shardings propagate in both directions, so a statement can
change the sharding of an earlier value; a note says so.

*:help* [_name_]
	Show how to start, or explain a function, a statement or a value.
	*:help functions* lists the functions.

*:values*
	List what is defined, with types and shardings.

*:list*
	Print the statements so far, under the line numbers that messages use.

*:plan*, *:hlo*
	Print what *meshard plan* or *meshard hlo* would for the statements so far.

*:load* _file_
	Enter the statements of _file_, as one entry.

*:save* _file_
	Write the statements so far as a program. Entries that only show something are
	left out. This and *:load* rewrite the relative paths written out in *load()*
	calls, so that they name the same files. To replace a file whose text is not
	what was loaded or saved, or whose loading was taken back, give the command twice.

*:undo*, *:reset*
	Take back the last entry, or all of them.

*:quit*
	Leave, as Ctrl-D does.

For *:plan*, *:hlo* and *:save*, and for *count()* and the other facts about the plan, a value
that nothing else uses counts as an output.
Any unambiguous start of a command will do. Tab completes functions, values,
commands, mesh axes within quotes, and paths. The arrow keys and Ctrl-R bring back
earlier lines, also those of earlier runs; *editrc*(5) changes the keys.

Piped input gets no prompts. It goes on after an error, and the exit status is the
highest of any entry. After the first 32 entries, those that arrive together and show
nothing are planned together, and notes name only changes to the values before them.

```
>>> mesh m(x=2)
>>> input a: f32[4] = arange()
>>> b = with_sharding_constraint(a + 1, P("x"))
note: a is now P('x'); it was P()
```

## meshard devices

*meshard devices*

Lists each back end with its libraries' versions and its devices, or the reason why it
is unavailable. The CPU's memory is what a run could take now.

```
$ meshard devices
cpu: BLIS ...
...
```

JSON has *device_count*, which is what a mesh size of -1 is taken from, and *backends*: each
has *name*, *available*, *reason* if it is not, *versions* and *devices*, with their *name*,
*memory_bytes* and *detail*.

## meshard hardware

*meshard hardware* [_name_]

Lists the chips that *--hardware* takes, with one device's peak flops, memory and links. With a
_name_, prints that chip's topology file, which can be edited and given to *--topology*.

```
$ meshard hardware tpu-v5e
...
memory: 16 GiB
...
```

JSON has *hardware*: each has *name*, *flops*, *memory*, *memory_bandwidth*, *interconnect*,
*link_bandwidth* and *network_bandwidth*.

## meshard completions

*meshard completions* *bash*|*zsh*|*fish*

Prints a script that makes Tab complete commands, flags and their values.
Installing *meshard* puts these scripts where the shells look. To load one by hand:

```
$ source <(meshard completions bash)
```

# GPUS

The CUDA back end is a plug-in, built where the CUDA Toolkit and NCCL are found.
It needs GPUs of compute capability 8.0 or later. It has passed its tests on a
stand-in that runs on the CPU, and has not yet run on a real GPU.

*--backend auto* takes it when the driver reports a GPU that it can use, and
says so in a note. *--backend cuda* exits with status 3 and the reason when it
cannot. *meshard devices* lists the GPUs, with their memory and the libraries'
versions.

A mesh may have any number of devices. They are dealt in contiguous blocks, by
id, to the GPUs that *CUDA\_VISIBLE\_DEVICES* leaves visible. A run takes no
more GPUs than its mesh has devices, passes over those that another process has in
exclusive mode, and leaves the rest untouched. Transfers within a
GPU are copies. Between GPUs, an all-gather, all-reduce or reduce-scatter with
one mesh device to a GPU is NCCL's own, and anything else is sent as messages.
*--self-send* uses messages within a GPU too, so that one card exercises NCCL.
With NCCL before 2.26, whose split communicators can crash, every transfer is sent
as messages.

It runs every op that the CPU back end does. A few are computed by the host, which
is slow: FFT, linear algebra, *ragged\_dot*, arithmetic on c128 and on floats of 8 bits
or fewer, the rarer functions of c64, and products that are complex or change their
dtype other than to f32 from f16 or bf16, or among integers. See *MESHARD\_CUDA\_NO\_HOST*.
Scatters apply their updates in the order of the indices, so their results repeat.

NCCL adds and multiplies floats in an order of its own, so the last bits of a
result may differ between machines. *--deterministic* reduces partial values in
the plan's order instead. Floating minima and maxima are always reduced that way,
because NCCL's would drop NaN, and so are f16 and bf16, which it would round after
every term. Matrix products of f16 and bf16 accumulate in
f32, and those of f32 keep their full precision unless *--tf32* is given.

A run that would not fit a GPU is refused before it starts, with the bytes that
it needs. Free memory is measured after NCCL has connected the GPUs that exchange
messages. Of that, 1 GiB is left to the libraries, and 1 GiB more for each grouping of
GPUs that runs NCCL's collectives, but never more than half. A transfer that fails, or that is stuck for *--timeout* seconds, aborts the
others and ends the run with status 3.

# SEVERAL PROCESSES

Under a launcher such as *mpirun* or *srun*, *meshard run* runs one plan across
all the processes:

```
$ mpirun -np 3 meshard run examples/tile.shard --output r=r.npy
...
  device  process  index       replica  shape
       0        0  [0:6, 0:8]        0  [6,8]
       1        0  [0:6, 0:8]        1  [6,8]
       2        1  [0:6, 0:8]        2  [6,8]
       3        2  [0:6, 0:8]        3  [6,8]
...
```

It joins them through MPI when the first that is set of
*OMPI\_COMM\_WORLD\_SIZE*, *MV2\_COMM\_WORLD\_SIZE*, *PMI\_SIZE* and
*SLURM\_STEP\_NUM\_TASKS* is above 1, or when *--mpi* is given. If meshard was
built without MPI, or with another MPI than the launcher's, it exits with
status 3 rather than run as separate copies. *--no-mpi* asks for just that: each task of
*srun* or *mpirun* is then a run of its own, with its own output, and MPI is not loaded. Only Open MPI's *mpirun* has been
tried. No other command uses MPI.

Mesh devices are dealt to the processes in contiguous blocks, by id, with the
larger blocks first. A process may have none. Each makes, reads, holds and
writes only its own devices' shards, and so writes only its parts of a whole
*.npy* file. Outputs must therefore go to a file system that all processes
share. *--verify* is the exception: every process evaluates the whole program.
A mesh size of -1 counts the GPUs of all processes, or on the CPU the processes.

Only process 0 prints, without colour, and only it reads a program from standard
input. The output is that of one process with *--processes* _N_: shard tables
have a process column. On the CPU, results are the same bits at any number of
processes.

With the CUDA back end, processes that see the same GPUs divide them in order of
rank, and each needs at least one. Transfers then go through NCCL.

Before they start, the processes check that they have the same program, flags
and plan; the program's path, *--input* and *--threads* may differ. Those on one
host check that they fit its memory together. An error in any process is
printed with its rank, and ends them all with its status.

A process that waits for another for *--timeout* seconds, 300 by default, ends
the job with status 3. Waiting for a slower peer's computing or file I/O counts
too. When a process is killed, most launchers end the job at once with a status
of their own. Outputs take their names only after every process has written its
part, so earlier files stay as they were.

# EXIT STATUS

*0*
	Success, or the reader of standard output went away.

*1*
	A check failed: an *assert*, a budget, *--verify*, *--equals*, *params --memory* or a golden test. Or
	*search* found nothing that fits.

*2*
	The input or the command line is wrong, or past a limit of *meshard*(5).

*3*
	Something failed at run time: memory, a file, a device or another process.

Ctrl-C ends *meshard* by its signal, which shells report as 130. However it ends,
no half-written file stands under its final name.

# ENVIRONMENT

*NO\_COLOR*
	If not empty, turns colour off, as *TERM=dumb* does. Only terminals get colour.

*MESHARD\_ISA*
	*baseline* or *avx2* keeps the CPU's own kernels to that instruction set. By default
	they use the widest that the processor has. With *baseline*, products of f32 go to BLIS, as
	those of f64 and complex numbers always do.

*BLIS\_ARCH\_TYPE*
	Chooses BLIS's kernels, by number. If it is unset and BLIS does not know the
	processor, meshard chooses those for AVX2 or AVX-512.

*MESHARD\_CUDA\_NO\_HOST*
	If 1, *--backend cuda* refuses a program of which the host would compute a part, with
	status 2 and the op's name, and *--backend auto* runs it on the CPU.

*MESHARD\_CUDA\_PLUGIN*
	The path of another CUDA plug-in, for *--backend cuda* and *meshard devices*.
	*--backend auto* ignores it.

*MESHARD\_HISTORY*
	The file of the REPL's history; if empty, none is kept. The default is
	_meshard/history_ in *XDG\_STATE\_HOME*, or else in _~/.local/state_.

GPUS and SEVERAL PROCESSES name the variables of CUDA and of launchers that *meshard* heeds.

# FILES

_share/meshard/examples_
	Under the installation's prefix: the examples that this manual names.

_share/meshard/models_
	Likewise: copies of the files from which *model* puts its programs together.

_lib/meshard_
	Likewise: the CUDA and MPI plug-ins. They are found from the program's own path, so an
	installation may be moved.

# SEE ALSO

*meshard*(5)
