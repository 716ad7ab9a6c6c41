// Runs a model through Java's foreign function API alone, on arrays from files, and writes its outputs to one file such
// as out.npz. It needs Java 22.
//
//   java --enable-native-access=ALL-UNNAMED RunModel.java [--plugin LIB]... MODEL OUTPUT [INPUT]...
import static java.lang.foreign.MemoryLayout.PathElement.groupElement;
import static java.lang.foreign.MemorySegment.NULL;
import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.*;
import java.util.*;

@SuppressWarnings("restricted")
public class RunModel {
  static final Arena MEMORY = Arena.global();
  static final SymbolLookup LIBRARY =
      SymbolLookup.libraryLookup(System.getenv().getOrDefault("FERRULE_LIBRARY", "libferrule.so.1"), MEMORY);

  /** The start of frl_graph_info, from ferrule/graph.h. The library fills in only struct_size bytes. */
  static final StructLayout GRAPH_INFO = MemoryLayout.structLayout(
      JAVA_LONG.withName("struct_size"), ADDRESS.withName("context"), ADDRESS.withName("dim_table"),
      ADDRESS.withName("inputs"), JAVA_LONG.withName("input_count"),
      ADDRESS.withName("outputs"), ADDRESS.withName("output_names"), JAVA_LONG.withName("output_count"));

  static class FerruleException extends Exception {
    private static final long serialVersionUID = 1;

    FerruleException(String message) {
      super(message);
    }
  }

  /** Calls a function whose arguments are pointers, longs and strings, and which returns a pointer or nothing. */
  static MemorySegment invoke(String name, boolean returns, Object... arguments) throws Throwable {
    var values = Arrays.stream(arguments).map(each -> each instanceof String text ? MEMORY.allocateFrom(text) : each);
    var types = Arrays.stream(arguments).map(each -> each instanceof Long ? JAVA_LONG : ADDRESS);
    var signature = FunctionDescriptor.ofVoid(types.toArray(MemoryLayout[]::new));
    var function = Linker.nativeLinker().downcallHandle(
        LIBRARY.find(name).orElseThrow(), returns ? signature.changeReturnLayout(ADDRESS) : signature);
    return (MemorySegment) function.invokeWithArguments(values.toList());
  }

  /** Every function that can fail returns an error, or NULL. */
  static void call(String name, Object... arguments) throws Throwable {
    MemorySegment error = invoke(name, true, arguments);
    if (error.equals(NULL)) return;
    String message = invoke("frl_error_message", true, error).reinterpret(Long.MAX_VALUE).getString(0);
    invoke("frl_error_release", false, error);
    throw new FerruleException(message);
  }

  /** A new handle comes back through one more parameter. */
  static MemorySegment create(String name, Object... arguments) throws Throwable {
    MemorySegment handle = MEMORY.allocate(ADDRESS);
    Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
    all[arguments.length] = handle;
    call(name, all);
    return handle.get(ADDRESS, 0);
  }

  static void run(Deque<String> arguments) throws Throwable {
    MemorySegment context = create("frl_context_create", NULL);
    while (arguments.size() > 1 && arguments.peek().equals("--plugin")) {
      arguments.pop();
      call("frl_context_load_plugin", context, arguments.pop(), NULL, NULL);
    }
    if (arguments.size() < 2) {
      System.err.println("usage: RunModel.java [--plugin LIB]... MODEL OUTPUT [INPUT]...");
      System.exit(2);
    }
    MemorySegment graph = create("frl_graph_load", context, arguments.pop(), NULL);
    MemorySegment op = create("frl_graph_compile", graph, NULL);
    MemorySegment info = MEMORY.allocate(GRAPH_INFO);
    info.set(JAVA_LONG, 0, GRAPH_INFO.byteSize());
    call("frl_graph_get_info", graph, info);
    MemorySegment names = info.get(ADDRESS, GRAPH_INFO.byteOffset(groupElement("output_names")));
    long outputCount = info.get(JAVA_LONG, GRAPH_INFO.byteOffset(groupElement("output_count")));

    String outputPath = arguments.pop();
    long inputCount = arguments.size();
    // An output that starts as NULL receives a new array.
    MemorySegment arrays = MEMORY.allocate(ADDRESS, inputCount + outputCount);
    MemorySegment outputs = arrays.asSlice(inputCount * ADDRESS.byteSize());
    for (long i = 0; i < inputCount; ++i) {
      arrays.setAtIndex(ADDRESS, i, create("frl_array_load", context, arguments.pop(), NULL, NULL));
    }
    call("frl_cached_op_run", op, NULL, arrays, inputCount, outputs, outputCount);
    call("frl_array_save", context, outputPath, names, outputs, outputCount, NULL);

    for (long i = 0; i < inputCount + outputCount; ++i) {
      invoke("frl_array_release", false, arrays.getAtIndex(ADDRESS, i));
    }
    invoke("frl_cached_op_release", false, op);
    invoke("frl_graph_release", false, graph);
    invoke("frl_context_release", false, context);
  }

  public static void main(String[] arguments) throws Throwable {
    try {
      run(new ArrayDeque<>(List.of(arguments)));
    } catch (FerruleException error) {
      System.err.println("RunModel: " + error.getMessage());
      System.exit(1);
    }
  }
}
