package ottla.reading;

import java.lang.reflect.*;
import java.util.*;
import org.apache.commons.lang3.ClassUtils;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.read.*;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.kafka010.KafkaBatchInputPartition;
import org.apache.spark.sql.kafka010.KafkaSourceProvider;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Spark's Kafka source, with Timestamps in its consumers.
 *
 * The source overflows on a record's timestamp before any column can mend it, and has no option for
 * an interceptor. So this passes on each call, and sets that in the tasks that the source plans.
 */
public final class Topics implements TableProvider {
    private final TableProvider kafka = new KafkaSourceProvider();

    public StructType inferSchema(CaseInsensitiveStringMap options) {
        return kafka.inferSchema(options);
    }

    public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> options) {
        return (Table) Relay.of(kafka.getTable(schema, partitioning, options));
    }

    static final class Relay implements InvocationHandler {
        final Object target;

        Relay(Object target) {
            this.target = target;
        }

        static Object of(Object target) {
            Class kind = target.getClass();
            Class[] faces = (Class[]) ClassUtils.getAllInterfaces(kind).toArray(new Class[0]);
            return Proxy.newProxyInstance(kind.getClassLoader(), faces, new Relay(target));
        }

        public Object invoke(Object self, Method method, Object[] arguments) throws Throwable {
            if (method.getName().equals("equals")) return Boolean.valueOf(self == arguments[0]);
            Object result;
            try {
                result = method.invoke(target, arguments);
            } catch (InvocationTargetException failure) {
                // Spark 4.1 has no metrics for a batch that it runs again, and would stop for that.
                boolean isNull = failure.getCause() instanceof NullPointerException;
                if (isNull && method.getName().equals("metrics")) return Collections.emptyMap();
                throw failure.getCause();
            }
            if (result instanceof InputPartition[]) {
                for (InputPartition task : (InputPartition[]) result) {
                    Map settings = ((KafkaBatchInputPartition) task).executorKafkaParams();
                    if (!settings.containsKey("interceptor.classes")) {
                        settings.put("interceptor.classes", Timestamps.class.getName());
                    }
                }
            }
            boolean leadsToTasks = result instanceof ScanBuilder || result instanceof Scan
                || result instanceof Batch || result instanceof MicroBatchStream;
            return leadsToTasks ? of(result) : result;
        }
    }
}
