import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Text;

/** PrintSequenceFile FILE: prints key, tab, value, as Hadoop's own reader gives them. */
public class PrintSequenceFile {
  public static void main(String[] args) throws Exception {
    Text key = new Text(), value = new Text();
    StringBuilder lines = new StringBuilder();
    try (var reader = new SequenceFile.Reader(new Configuration(), SequenceFile.Reader.file(new Path(args[0])))) {
      while (reader.next(key, value)) lines.append(key).append('\t').append(value).append('\n');
    }
    System.out.print(lines);
  }
}
