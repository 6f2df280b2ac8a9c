import static org.apache.spark.sql.functions.*;

import org.apache.spark.sql.*;

/** SparkJobs wordcount|sort|agg IN OUT, with the DataFrame API. */
public class SparkJobs {
  static final String VISITS = "sourceIP string, destURL string, visitDate string, adRevenue double,"
      + " userAgent string, countryCode string, languageCode string, searchWord string, duration int";

  public static void main(String[] args) {
    SparkSession spark = SparkSession.builder().getOrCreate();
    Dataset<Row> lines = switch (args[0]) {
      case "wordcount" -> spark.read().text(args[1])
          .select(explode(split(col("value"), " ")).as("word")).groupBy("word").count()
          .select(concat_ws("\t", col("word"), col("count").cast("string")));
      case "sort" -> spark.read().text(args[1]).orderBy("value");
      case "agg" -> spark.read().schema(VISITS).csv(args[1])
          .groupBy(substring(col("sourceIP"), 1, 8).as("prefix")).agg(sum("adRevenue").as("total"))
          .select(concat_ws("\t", col("prefix"), col("total").cast("string")));
      default -> throw new IllegalArgumentException("unknown job " + args[0]);
    };
    lines.write().mode("overwrite").text(args[2]);
    spark.stop();
  }
}
