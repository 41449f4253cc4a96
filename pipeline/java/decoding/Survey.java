package ottla.decoding;

import com.fasterxml.jackson.core.*;
import java.io.*;
import java.math.BigDecimal;
import java.util.*;
import org.apache.spark.api.java.function.MapPartitionsFunction;
import org.apache.spark.sql.Row;
import org.apache.spark.unsafe.types.UTF8String;

/** Counts what kinds of value each path has, in a task's records. growth.py picks the types. */
public final class Survey implements MapPartitionsFunction<Object, Object> {
    private static final long serialVersionUID = 1;
    // Far more than a schema can take, so that the commonest keys can be picked.
    private static final int MAX_KEYS_OF_OBJECT = 2000, MAX_KEYS = 50000;

    private final Shape root;
    private final int maxDepth;
    private int keyCount;

    public Survey(String struct, int maxDepth) {
        this.root = Shape.parse(struct, "{}");
        this.maxDepth = maxDepth;
    }

    /** Returns one tally, as JSON. */
    public Iterator<Object> call(Iterator<Object> rows) throws IOException {
        Tally tally = new Tally(root);
        while (rows.hasNext()) {
            byte[] value = (byte[]) ((Row) rows.next()).get(0);
            if (!isObject(value)) {
                tally.count("other");
                continue;
            }
            JsonParser parser = Json.FACTORY.createParser(value);
            parser.nextToken();
            add(tally, parser, 0);
            parser.close();
        }
        StringWriter text = new StringWriter();
        JsonGenerator generator = Json.FACTORY.createGenerator((Writer) text);
        tally.write(generator);
        generator.close();
        return Collections.singletonList((Object) text.toString()).iterator();
    }

    /** A value that breaks off must leave no keys behind. */
    private static boolean isObject(byte[] value) throws IOException {
        if (!UTF8String.fromBytes(value).isValid()) return false;
        JsonParser parser = Json.FACTORY.createParser(value);
        try {
            return parser.nextToken() == JsonToken.START_OBJECT && Json.isLast(parser);
        } catch (JsonProcessingException malformed) {
            return false;
        } finally {
            parser.close();
        }
    }

    private void add(Tally tally, JsonParser parser, int depth) throws IOException {
        JsonToken token = parser.currentToken();
        if (token == JsonToken.VALUE_NULL) {
            tally.count("null");
        } else if (token.isNumeric()) {
            addNumber(tally, parser);
        } else if (token.isBoolean()) {
            tally.count("boolean");
        } else if (token == JsonToken.VALUE_STRING || depth >= maxDepth) {
            tally.count("string");
            parser.skipChildren();
        } else if (token == JsonToken.START_ARRAY) {
            tally.count("array");
            if (tally.items == null) tally.items = new Tally(null);
            while (parser.nextToken() != JsonToken.END_ARRAY) add(tally.items, parser, depth + 1);
        } else {
            addObject(tally, parser, depth);
        }
    }

    private void addObject(Tally tally, JsonParser parser, int depth) throws IOException {
        String key = parser.nextFieldName();
        tally.count(key == null ? "empty" : "struct");
        for (; key != null; key = parser.nextFieldName()) {
            parser.nextToken();
            Tally field = (Tally) tally.fields.get(key);
            boolean hasRoom = tally.fields.size() < MAX_KEYS_OF_OBJECT && keyCount < MAX_KEYS;
            if (field == null && hasRoom && Json.canHaveColumn(key)) {
                field = new Tally(null);
                tally.fields.put(key, field);
                keyCount++;
            }
            if (field == null) parser.skipChildren();
            else add(field, parser, depth + 1);
        }
    }

    private static void addNumber(Tally tally, JsonParser parser) throws IOException {
        String text = parser.getText();
        BigDecimal number = Numbers.parse(text);
        boolean isDouble = Numbers.asDouble(text) != null;
        boolean isDecimal = Numbers.fitsSomeDecimal(number);
        tally.count("number");
        if (parser.currentToken() == JsonToken.VALUE_NUMBER_FLOAT) tally.count("fraction");
        if (Numbers.asLong(parser) != null) tally.count("long");
        if (isDouble) tally.count("double");
        if (isDouble || isDecimal) tally.count("holdable");
        if (isDecimal) {
            int most = Numbers.DECIMAL_DIGITS - Numbers.wholeDigits(number);
            tally.countScales(Numbers.fractionDigits(number), most);
        }
    }

    static final class Tally {
        private final Map<String, long[]> counts = new HashMap<String, long[]>();
        /** How many more numbers a decimal with this scale holds than one with the scale before. */
        private long[] scaleSteps;
        final Map<String, Tally> fields = new LinkedHashMap<String, Tally>();
        Tally items;

        /** Fields that the schema has are counted however many keys come before them. */
        Tally(Shape known) {
            if (known == null) return;
            if (known.kind == Shape.ARRAY) items = new Tally(known.parts[0]);
            for (Object key : known.indexOfKey.keySet()) {
                int index = ((Integer) known.indexOfKey.get(key)).intValue();
                fields.put((String) key, new Tally(known.parts[index]));
            }
        }

        void count(String name) {
            long[] count = (long[]) counts.get(name);
            if (count == null) counts.put(name, new long[] {1});
            else count[0] += 1;
        }

        void countScales(int least, int most) {
            if (scaleSteps == null) scaleSteps = new long[Numbers.DECIMAL_DIGITS + 2];
            scaleSteps[least] += 1;
            scaleSteps[most + 1] -= 1;
        }

        void write(JsonGenerator out) throws IOException {
            out.writeStartObject();
            out.writeObjectFieldStart("counts");
            for (Object name : counts.keySet()) {
                out.writeNumberField((String) name, ((long[]) counts.get(name))[0]);
            }
            out.writeEndObject();
            if (scaleSteps != null) {
                out.writeFieldName("scale_steps");
                out.writeArray(scaleSteps, 0, scaleSteps.length);
            }
            out.writeObjectFieldStart("fields");
            for (Object key : fields.keySet()) {
                out.writeFieldName((String) key);
                ((Tally) fields.get(key)).write(out);
            }
            out.writeEndObject();
            if (items != null) {
                out.writeFieldName("items");
                items.write(out);
            }
            out.writeEndObject();
        }
    }
}
