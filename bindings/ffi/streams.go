// Serves many concurrent streams from one cached op through cgo alone. Each is a goroutine with its own state.
//
//	go run streams.go [--plugin LIB]... [--rounds N] MODEL OUTPUT INPUT
//
// The model has one float32 input and one float32 output. INPUT is an array [streams, steps, ...] of the pieces that
// each stream feeds it in turn, and OUTPUT gets the results likewise. Every round opens all streams anew, and then
// prints the memory in use.
package main

// #cgo pkg-config: ferrule
// #include <ferrule/ferrule.h>
import "C"

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// Every function that can fail returns an error, or nil. None is thread-local, so goroutines may change threads.
func check(err *C.frl_error) {
	if err != nil {
		log.Fatal(C.GoString(C.frl_error_message(err)))
	}
}

// A C string that Go's collector frees, since the library keeps no argument.
func text(s string) *C.char {
	return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0]))
}

// A float32 array, with its memory as Go slices.
type array struct {
	handle   *C.frl_array
	dims     []C.int64_t
	elements []float32
}

func adopt(handle *C.frl_array) array {
	view := C.frl_view{struct_size: C.sizeof_frl_view}
	check(C.frl_array_get_view(handle, &view))
	if view.dtype != C.FRL_DTYPE_FLOAT32 || view.kind != C.FRL_KIND_DENSE {
		log.Fatal("expected dense arrays of float32")
	}
	return array{handle, unsafe.Slice(view.dims, view.rank), unsafe.Slice((*float32)(view.data), view.element_count)}
}

func newArray(context *C.frl_context, dims []C.int64_t) array {
	var handle *C.frl_array
	check(C.frl_array_create(context, C.FRL_DTYPE_FLOAT32, unsafe.SliceData(dims), C.int64_t(len(dims)), nil, &handle))
	return adopt(handle)
}

func (a array) release() { C.frl_array_release(a.handle) }

// The elements of one stream at one step.
func (a array) piece(stream, step int) []float32 {
	steps := int(a.dims[1])
	size := len(a.elements) / int(a.dims[0]) / steps
	return a.elements[(stream*steps+step)*size:][:size]
}

var cores = make(chan struct{}, runtime.GOMAXPROCS(0))

// Go starts a thread for each goroutine that waits inside C, and never ends it. So only one for each core enters.
func onCore(work func()) {
	cores <- struct{}{}
	work()
	<-cores
}

// Feeds one stream to the op, once all are open. It passes the same two arrays to every call.
func serve(context *C.frl_context, op *C.frl_cached_op, stream int, input, output array, opened *sync.WaitGroup) {
	options := C.frl_run_options{struct_size: C.sizeof_frl_run_options}
	var x, y array
	onCore(func() {
		check(C.frl_state_create(op, &options.state))
		x, y = newArray(context, input.dims[2:]), newArray(context, output.dims[2:])
	})
	defer onCore(func() {
		C.frl_state_release(options.state)
		x.release()
		y.release()
	})
	opened.Done()
	opened.Wait()

	handles := []*C.frl_array{x.handle, y.handle}
	for step := range int(input.dims[1]) {
		copy(x.elements, input.piece(stream, step))
		onCore(func() { check(C.frl_cached_op_run(op, &options, &handles[0], 1, &handles[1], 1)) })
		copy(output.piece(stream, step), y.elements)
		runtime.Gosched() // Where a server would wait for the next piece.
	}
}

// The shape of the result for one piece, from a run with a state of its own.
func resultDims(context *C.frl_context, op *C.frl_cached_op, input array) []C.int64_t {
	x := newArray(context, input.dims[2:])
	defer x.release()
	copy(x.elements, input.piece(0, 0))
	var handle *C.frl_array // An output that starts as nil receives a new array.
	check(C.frl_cached_op_run(op, nil, &[]*C.frl_array{x.handle}[0], 1, &handle, 1))
	y := adopt(handle)
	defer y.release()
	return slices.Clone(y.dims)
}

func residentBytes() int {
	var size, pages int
	statm, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &pages)
	}
	if err != nil {
		log.Fatal(err)
	}
	return pages * os.Getpagesize()
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("streams: ")
	// The streams already fill every core, so each call keeps to its own thread.
	var context *C.frl_context
	check(C.frl_context_create(&C.frl_context_options{struct_size: C.sizeof_frl_context_options, threads: 1}, &context))
	defer C.frl_context_release(context)

	flag.Func("plugin", "a plugin to load", func(library string) error {
		check(C.frl_context_load_plugin(context, text(library), nil, nil))
		return nil
	})
	rounds := flag.Uint("rounds", 1, "how many times to serve every stream")
	flag.Parse()
	if flag.NArg() != 3 || *rounds == 0 {
		fmt.Fprintln(os.Stderr, "usage: streams [--plugin LIB]... [--rounds N] MODEL OUTPUT INPUT")
		os.Exit(2)
	}

	var graph *C.frl_graph
	var op *C.frl_cached_op
	var loaded, contiguous *C.frl_array
	check(C.frl_graph_load(context, text(flag.Arg(0)), nil, &graph))
	defer C.frl_graph_release(graph)
	check(C.frl_graph_compile(graph, nil, &op))
	defer C.frl_cached_op_release(op)
	check(C.frl_array_load(context, text(flag.Arg(2)), nil, nil, &loaded))
	check(C.frl_array_copy(context, loaded, nil, &contiguous))
	C.frl_array_release(loaded)
	input := adopt(contiguous)
	defer input.release()
	if len(input.dims) < 2 || len(input.elements) == 0 {
		log.Fatalf("expected an input [streams, steps, ...] that is not empty, not %v", input.dims)
	}
	output := newArray(context, slices.Concat(input.dims[:2], resultDims(context, op, input)))
	defer output.release()

	for round := range *rounds {
		var opened, served sync.WaitGroup
		opened.Add(int(input.dims[0]))
		for stream := range int(input.dims[0]) {
			served.Go(func() { serve(context, op, stream, input, output, &opened) })
		}
		served.Wait()
		runtime.GC()
		info := C.frl_context_info{struct_size: C.sizeof_frl_context_info}
		check(C.frl_context_get_info(context, &info))
		fmt.Printf("round %d: %d bytes in the context, %d resident\n", round+1, info.memory_in_use, residentBytes())
	}

	info := C.frl_graph_info{struct_size: C.sizeof_frl_graph_info}
	check(C.frl_graph_get_info(graph, &info))
	check(C.frl_array_save(context, text(flag.Arg(1)), info.output_names, &[]*C.frl_array{output.handle}[0], 1, nil))
}
