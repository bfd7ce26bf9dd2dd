import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.tools.consumer.group.ConsumerGroupCommand;

/**
 * Runs kafka-consumer-groups.sh once for each line of input, which holds its arguments between tabs,
 * and ends each run's output with a line that holds a form feed. One JVM serves many runs.
 */
public final class GroupCommands {
    private GroupCommands() {}

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            ConsumerGroupCommand.main(line.split("\t"));
            System.out.println("\f");
        }
    }
}
