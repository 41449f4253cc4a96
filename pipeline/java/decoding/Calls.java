package ottla.decoding;

import org.apache.spark.sql.Column;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;

/** Py4J would pick at random between Spark's `udf` for a UDF1 and the one for any object. */
public final class Calls {
    public static Column of(UDF1 function, String name, String resultType, Column argument) {
        DataType result = DataType.fromJson(resultType);
        return functions.udf(function, result).withName(name).apply(new Column[] {argument});
    }
}
