package ottla.decoding;

import java.math.*;
import java.time.*;
import java.util.regex.*;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Option;

/** Reads moments and days. Each method returns null for what it would have to guess at. */
public final class Times implements UDF1<Object, Object> {
    private static final long serialVersionUID = 1;
    private static final Pattern DAY =
        Pattern.compile("(\\d{4})-(\\d\\d?)-(\\d\\d?)([T ]00:00(:00(\\.0+)?)?Z?)?");
    // Spark would complete a time with today's date, and a year with the first of January.
    private static final Pattern STARTS_WITH_DAY = Pattern.compile("\\s*\\d{4}-\\d\\d?-\\d");
    private static final double YEAR_2286_S = 1e10;
    private static final double YEAR_10000_S = 253402300800.0;

    private final ZoneId zone;

    public Times(String zone) {
        this.zone = DateTimeUtils.getZoneId(zone);
    }

    /** For an event time: takes a number as a decimal, or text. */
    public Object call(Object value) {
        if (value == null) return null;
        if (value instanceof String) return moment((String) value);
        return sinceEpoch(Numbers.parse(value.toString()));
    }

    Instant moment(String text) {
        if (!STARTS_WITH_DAY.matcher(text).lookingAt()) {
            // Fewer digits could be a year or a day, as in 20260131, and twelve a minute.
            BigDecimal number = Numbers.parseQuoted(text);
            int digits = number == null ? 0 : Numbers.wholeDigits(number);
            return digits >= 10 && digits % 3 == 1 ? sinceEpoch(number) : null;
        }
        Option micros = DateTimeUtils.stringToTimestamp(UTF8String.fromString(text), zone);
        return micros.isEmpty() ? null : DateTimeUtils.microsToInstant(longOf(micros));
    }

    /**
     * The size tells the unit: that in which the moment is before 2286. It is ambiguous if the next
     * larger unit gives a year of four digits too.
     */
    static Instant sinceEpoch(BigDecimal number) {
        if (number == null) return null;
        double size = Math.abs(number.doubleValue());
        if (number.scale() <= 0 && size < 1e8 && isDayWithoutDashes(number.intValue())) return null;
        for (int digits = 0; digits <= 9; digits += 3, size /= 1000) {
            if (size < YEAR_2286_S) {
                BigDecimal micros = number.movePointRight(6 - digits);
                return DateTimeUtils.microsToInstant(
                    micros.setScale(0, RoundingMode.FLOOR).longValue());
            }
            if (size <= YEAR_10000_S) return null;
        }
        return null;
    }

    private static boolean isDayWithoutDashes(int number) {
        int year = number / 10000;
        return year >= 1900 && year < 2300
            && day(year + "-" + number / 100 % 100 + "-" + number % 100) != null;
    }

    static LocalDateTime localTime(String text) {
        if (!STARTS_WITH_DAY.matcher(text).lookingAt()) return null;
        Option micros =
            DateTimeUtils.stringToTimestampWithoutTimeZone(UTF8String.fromString(text), false);
        return micros.isEmpty() ? null : DateTimeUtils.microsToLocalDateTime(longOf(micros));
    }

    static LocalDate day(String text) {
        Matcher parts = DAY.matcher(text);
        if (!parts.matches()) return null;
        try {
            return LocalDate.of(
                Integer.parseInt(parts.group(1)),
                Integer.parseInt(parts.group(2)),
                Integer.parseInt(parts.group(3)));
        } catch (DateTimeException noSuchDay) {
            return null;
        }
    }

    private static long longOf(Option number) {
        return ((Long) number.get()).longValue();
    }
}
