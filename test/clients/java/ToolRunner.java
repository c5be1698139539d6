import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs the main classes of Kafka's command-line tools one after another in one JVM, which saves seconds for each.
 * Reads one JSON Command a line, and answers each with one JSON Outcome.
 */
public class ToolRunner {
    public record Command(String mainClass, String[] args, String stdin) {}

    public record Outcome(int code, String stdout, String stderr) {}

    /** Unwinds a tool that asks the JVM to exit. */
    private static class Exited extends Error {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var outcomes = System.out;
        for (var line = commands.readLine(); line != null; line = commands.readLine()) {
            outcomes.println(json.writeValueAsString(run(json.readValue(line, Command.class))));
        }
        Runtime.getRuntime().halt(0);
    }

    private static Outcome run(Command command) throws ReflectiveOperationException {
        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(command.stdin().getBytes(StandardCharsets.UTF_8)));
        System.setOut(new PrintStream(stdout, true));
        System.setErr(new PrintStream(stderr, true));

        List<Integer> codes = new ArrayList<>();
        List<Runnable> shutdownHooks = new ArrayList<>();
        Exit.setShutdownHookAdder((name, hook) -> shutdownHooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            codes.add(code);
            throw new Exited();
        });
        try {
            Class.forName(command.mainClass()).getMethod("main", String[].class).invoke(null, (Object) command.args());
        } catch (InvocationTargetException thrown) {
            if (!(thrown.getCause() instanceof Exited)) {
                thrown.getCause().printStackTrace();
                codes.add(1);
            }
        }
        shutdownHooks.forEach(Runnable::run);
        return new Outcome(codes.isEmpty() ? 0 : codes.get(0), stdout.toString(), stderr.toString());
    }
}
