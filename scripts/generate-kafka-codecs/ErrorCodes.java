import org.apache.kafka.common.protocol.Errors;

/** Prints the name and number of each of Kafka's error codes, one a line. */
public class ErrorCodes {
  public static void main(String[] arguments) {
    for (Errors error : Errors.values()) System.out.println(error.name() + " " + error.code());
  }
}
