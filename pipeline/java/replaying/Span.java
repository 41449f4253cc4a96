package ottla.replaying;

/** The target has each row of a partition that is within both these times and these offsets. */
final class Span {
    long sinceMicros, untilMicros, firstOffset, lastOffset;
    /** The run that wrote them, and how many it added. */
    long run, count;
    /** How many rows the table had there, and how many the present run has met. */
    long rows, met;

    static Span parse(String line) {
        String[] parts = line.split(" ");
        Span span = new Span();
        span.sinceMicros = Long.parseLong(parts[0]);
        span.untilMicros = Long.parseLong(parts[1]);
        span.firstOffset = Long.parseLong(parts[2]);
        span.lastOffset = Long.parseLong(parts[3]);
        span.run = Long.parseLong(parts[4]);
        span.count = Long.parseLong(parts[5]);
        span.rows = Long.parseLong(parts[6]);
        return span;
    }

    boolean has(long offset, long micros) {
        return firstOffset <= offset && offset <= lastOffset
            && sinceMicros <= micros && micros < untilMicros;
    }

    boolean has(Span other) {
        return has(other.firstOffset, other.sinceMicros)
            && has(other.lastOffset, other.untilMicros - 1);
    }

    public String toString() {
        return sinceMicros + " " + untilMicros + " " + firstOffset + " " + lastOffset + " " + run
            + " " + count + " " + rows;
    }
}
