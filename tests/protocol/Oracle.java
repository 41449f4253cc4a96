import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.ObjectSerializationCache;
import org.apache.kafka.common.protocol.types.Field;
import org.apache.kafka.common.protocol.types.Schema;
import org.apache.kafka.common.protocol.types.TaggedFields;

/** Answers questions about the kafka-clients on its class path: a line of JSON in, one out. */
public class Oracle {
    static final String PACKAGE = "org.apache.kafka.common.message.";

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err); // Keeps any logging out of the answers.
        for (String line; (line = in.readLine()) != null; ) {
            Object reply;
            try {
                reply = Map.of("answer", answer(json.readTree(line)));
            } catch (Exception e) {
                reply = Map.of("error", String.valueOf(e.getCause() == null ? e : e.getCause()));
            }
            out.println(json.writeValueAsString(reply));
        }
    }

    static Object answer(JsonNode question) throws Exception {
        String name = PACKAGE + question.path("name").asText();
        short version = question.path("version").shortValue();
        return switch (question.get("ask").asText()) {
            case "origin" -> Errors.class.getResource("Errors.class").toString();
            case "errors" -> errors();
            case "versions" -> versions((ApiMessage) create(name));
            case "headers" -> headers((ApiMessage) create(name), version);
            case "defaults" -> plain(create(name));
            case "layout" -> layout(name, version);
            case "encode" -> encode(name, question.get("message"), version);
            case "text" -> new String(question.get("bytes").binaryValue(), StandardCharsets.UTF_8);
            default -> throw new IllegalArgumentException("Unknown question " + question);
        };
    }

    static Message create(String name) throws Exception {
        return (Message) Class.forName(name).getConstructor().newInstance();
    }

    static Object errors() {
        var codes = new TreeMap<String, Short>();
        for (Errors error : Errors.values()) codes.put(error.name(), error.code());
        return codes;
    }

    static Object versions(ApiMessage message) {
        short key = message.apiKey();
        short stable = key < 0
            ? message.highestSupportedVersion()
            : ApiMessageType.fromApiKey(key).highestSupportedVersion(false);
        return Map.of("key", key, "lowest", message.lowestSupportedVersion(), "stable", stable);
    }

    static Object headers(ApiMessage message, short version) {
        var api = ApiMessageType.fromApiKey(message.apiKey());
        return List.of(api.requestHeaderVersion(version), api.responseHeaderVersion(version));
    }

    /** Turns a value into what Jackson can write. */
    static Object plain(Object value) throws Exception {
        if (value instanceof Uuid) return value.toString();
        if (value instanceof Collection<?> items) return List.copyOf(items);
        if (!(value instanceof Message)) return value;
        var fields = new TreeMap<String, Object>();
        for (var field : value.getClass().getDeclaredFields()) {
            int modifiers = field.getModifiers();
            if (Modifier.isStatic(modifiers) || Modifier.isPrivate(modifiers)) continue;
            field.setAccessible(true);
            fields.put(field.getName(), plain(field.get(value)));
        }
        return fields;
    }

    /** Each field that a struct has in one version: its tag or -1, and whether it may be null. */
    static Object layout(String name, short version) throws Exception {
        Schema schema = ((Schema[]) Class.forName(name).getField("SCHEMAS").get(null))[version];
        var fields = new TreeMap<String, Object>();
        for (var bound : schema.fields()) {
            if (bound.def.type instanceof TaggedFields tagged) {
                var table = TaggedFields.class.getDeclaredField("fields"); // 3.9 has no getter.
                table.setAccessible(true);
                for (var entry : ((Map<?, ?>) table.get(tagged)).entrySet()) {
                    Field field = (Field) entry.getValue();
                    fields.put(field.name, List.of(entry.getKey(), field.type.isNullable()));
                }
            } else {
                fields.put(bound.def.name, List.of(-1, bound.def.type.isNullable()));
            }
        }
        return fields;
    }

    /** Encodes a message given by field name, or a default one if none is given. */
    static String encode(String name, JsonNode fields, short version) throws Exception {
        Message message = fields == null ? create(name) : (Message) Class
            .forName(name + "JsonConverter")
            .getMethod("read", JsonNode.class, short.class)
            .invoke(null, fields, version);
        var cache = new ObjectSerializationCache();
        var buffer = ByteBuffer.allocate(message.size(cache, version));
        message.write(new ByteBufferAccessor(buffer), cache, version);
        return HexFormat.of().formatHex(buffer.array());
    }
}
