package ottla.decoding;

import com.fasterxml.jackson.core.*;
import com.fasterxml.jackson.core.io.NumberOutput;
import java.io.IOException;
import java.math.*;
import java.util.regex.Pattern;

/** Which types hold a number without changing it. */
final class Numbers {
    static final int DECIMAL_DIGITS = 38;
    private static final int MAX_LENGTH = 1100;
    private static final int SAFE_DOUBLE_DIGITS = 15;
    private static final Pattern PLAIN = Pattern.compile("[-+]?\\d+(\\.\\d+)?([eE][-+]?\\d+)?");

    /** Without trailing zeros. Null if the text is no number, or is absurdly long or large. */
    static BigDecimal parse(String text) {
        if (text.length() > MAX_LENGTH) return null;
        try {
            BigDecimal number = new BigDecimal(text).stripTrailingZeros();
            return Math.abs((long) number.scale()) > MAX_LENGTH ? null : number;
        } catch (NumberFormatException notFinite) {
            return null;
        } catch (ArithmeticException hugeExponent) {
            return null;
        }
    }

    static BigDecimal parseQuoted(String text) {
        return PLAIN.matcher(text).matches() ? parse(text) : null;
    }

    static int wholeDigits(BigDecimal number) {
        return number.signum() == 0 ? 0 : Math.max(number.precision() - number.scale(), 0);
    }

    static int fractionDigits(BigDecimal number) {
        return Math.max(number.scale(), 0);
    }

    static boolean fitsDecimal(BigDecimal number, int precision, int scale) {
        return number != null
            && fractionDigits(number) <= scale
            && wholeDigits(number) <= precision - scale;
    }

    static boolean fitsSomeDecimal(BigDecimal number) {
        return number != null && wholeDigits(number) + fractionDigits(number) <= DECIMAL_DIGITS;
    }

    static Long asLong(JsonParser parser) throws IOException {
        if (parser.currentToken() == JsonToken.VALUE_NUMBER_INT && parser.getTextLength() < 19) {
            return Long.valueOf(parser.getLongValue());
        }
        BigDecimal number = parse(parser.getText());
        if (!fitsDecimal(number, 19, 0) || number.toBigInteger().bitLength() > 63) return null;
        return Long.valueOf(number.longValue());
    }

    /** Null unless the double prints as the same number again, and equals it if it is an integer. */
    static Double asDouble(String text) {
        if (isNotFinite(text)) return notFinite(text);
        if (text.length() <= SAFE_DOUBLE_DIGITS && text.indexOf('e') < 0 && text.indexOf('E') < 0) {
            return Double.valueOf(text);
        }
        BigDecimal number = parse(text);
        if (number == null) return null;
        double nearest = Double.parseDouble(text);
        BigDecimal printed = parse(NumberOutput.toString(nearest, true));
        if (!number.equals(printed)) return null;
        boolean isInteger = text.indexOf('.') < 0 && text.indexOf('e') < 0 && text.indexOf('E') < 0;
        return isInteger && !roundsTo(nearest, text) ? null : Double.valueOf(nearest);
    }

    /** Also takes a double that was printed with more digits than it needs, as by C's %.17g. */
    static Double asPrintedDouble(String text) {
        Double shortest = asDouble(text);
        if (shortest != null) return shortest;
        if (parse(text) == null) return null;
        double nearest = Double.parseDouble(text);
        return roundsTo(nearest, text) ? Double.valueOf(nearest) : null;
    }

    static Float asFloat(String text) {
        if (isNotFinite(text)) return Float.valueOf(notFinite(text).floatValue());
        BigDecimal number = parse(text);
        if (number == null) return null;
        float nearest = Float.parseFloat(text);
        boolean isShortest = number.equals(parse(NumberOutput.toString(nearest, true)));
        return isShortest || roundsTo((double) nearest, text) ? Float.valueOf(nearest) : null;
    }

    static boolean isNotFinite(String text) {
        return text.equals("NaN") || text.endsWith("Infinity") && text.matches("[-+]?Infinity")
            || text.endsWith("INF") && text.matches("[-+]?INF");
    }

    private static Double notFinite(String text) {
        return Double.valueOf(text.replace("INF", "Infinity"));
    }

    private static boolean roundsTo(double nearest, String text) {
        if (Double.isInfinite(nearest)) return false;
        BigDecimal number = new BigDecimal(text);
        MathContext digits = new MathContext(number.precision(), RoundingMode.HALF_EVEN);
        return new BigDecimal(nearest).round(digits).compareTo(number) == 0;
    }
}
