package ottla.decoding;

import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import java.io.IOException;

/** The one dialect that the survey and the decoder read: JSON, and NaN as Python writes it. */
final class Json {
    /** A longer key gets no column. */
    static final int MAX_KEY_LENGTH = 256;

    static final JsonFactory FACTORY = factory();

    private static JsonFactory factory() {
        StreamReadConstraints.Builder limits = StreamReadConstraints.builder();
        limits.maxStringLength(Integer.MAX_VALUE);
        limits.maxNumberLength(Integer.MAX_VALUE);
        JsonFactoryBuilder builder = new JsonFactoryBuilder();
        builder.streamReadConstraints(limits.build());
        builder.configure(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS, true);
        builder.configure(JsonFactory.Feature.CHARSET_DETECTION, false);
        builder.configure(JsonFactory.Feature.INTERN_FIELD_NAMES, false);
        builder.configure(JsonFactory.Feature.FAIL_ON_SYMBOL_HASH_OVERFLOW, false);
        return builder.build();
    }

    /** Moves to the end of the present value, and tells whether nothing follows it. */
    static boolean isLast(JsonParser parser) throws IOException {
        parser.skipChildren();
        return parser.nextToken() == null;
    }

    /** An escape can stand for half a character, which UTF-8 cannot hold. */
    static boolean isWhole(String text) {
        for (int at = 0; at < text.length(); at++) {
            char unit = text.charAt(at);
            if (Character.isSurrogate(unit)) {
                if (text.codePointAt(at) == unit) return false;
                at++;
            }
        }
        return true;
    }

    static boolean canHaveColumn(String key) {
        return key.length() <= MAX_KEY_LENGTH && isWhole(key);
    }
}
