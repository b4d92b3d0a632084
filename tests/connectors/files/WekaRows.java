import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import weka.core.*;

/** Prints each ARFF file as Weka reads it: one line of JSON, a list of rows with dates in seconds. */
public class WekaRows {
    public static void main(String[] paths) throws IOException {
        TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
        Locale.setDefault(Locale.US);
        for (String path : paths) {
            StringJoiner rows = new StringJoiner(",", "[", "]");
            for (Instance row : new Instances(new FileReader(path, StandardCharsets.UTF_8))) {
                StringJoiner cells = new StringJoiner(",", "{", "}");
                for (int i = 0; i < row.numAttributes(); i++) {
                    Attribute column = row.attribute(i);
                    if (row.isMissing(i)) continue;
                    double number = row.value(i) / (column.isDate() ? 1000 : 1);
                    cells.add(text(column.name()) + ":" + (column.isNumeric() ? number : text(row.stringValue(i))));
                }
                rows.add(cells.toString());
            }
            System.out.println(rows);
        }
    }

    /** Without spaces around it, as streambnc has all text. */
    static String text(String value) {
        StringBuilder json = new StringBuilder("\"");
        value.strip().chars().forEach(c -> json.append(String.format("\\u%04x", c)));
        return json + "\"";
    }
}
