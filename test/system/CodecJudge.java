import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.MessageUtil;

/**
 * Reads lines of "message version hex". Decodes each with Apache Kafka's own class, and prints that class's encoding of
 * its defaults and of the message, then the fields as JSON. Prints "-" for a version that Kafka has dropped.
 */
public class CodecJudge {
  public static void main(String[] arguments) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in));
    var output = new PrintStream(System.out, false, StandardCharsets.UTF_8);
    for (String line; (line = input.readLine()) != null; ) output.println(judge(line.split(" ", -1)));
    output.flush();
  }

  static String judge(String[] words) throws Exception {
    var name = "org.apache.kafka.common.message." + words[0];
    var message = (ApiMessage) Class.forName(name).getConstructor().newInstance();
    short version = Short.parseShort(words[1]);
    if (version < message.lowestSupportedVersion()) return "-";
    var defaults = hexOf(message, version);
    message.read(new ByteBufferAccessor(ByteBuffer.wrap(HexFormat.of().parseHex(words[2]))), version);
    var toJson = Class.forName(name + "JsonConverter").getMethod("write", message.getClass(), short.class);
    return defaults + " " + hexOf(message, version) + " " + toJson.invoke(null, message, version);
  }

  static String hexOf(ApiMessage message, short version) {
    var encoded = MessageUtil.toByteBufferAccessor(message, version).buffer();
    return HexFormat.of().formatHex(MessageUtil.byteBufferToArray(encoded));
  }
}
