import com.amazon.randomcutforest.RandomCutForest;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/**
 * Runs a default Random Cut Forest over chunks of one stream.
 *
 * <p>Arguments: the number of features, then the number of rows in each chunk. Standard input has
 * each row as floats, followed by 1 if it is to be learned. For each chunk, standard output gets
 * the scores and then the microseconds per row, as doubles. The time is this thread's CPU time,
 * which excludes the JIT compiler and the garbage collector.
 */
void main(String[] arguments) throws IOException {
    int featureCount = Integer.parseInt(arguments[0]);
    var forest = RandomCutForest.builder().dimensions(featureCount).randomSeed(0).build();
    var input = new DataInputStream(new BufferedInputStream(System.in));
    var output = new DataOutputStream(new BufferedOutputStream(System.out));
    ThreadMXBean clock = ManagementFactory.getThreadMXBean();
    for (int chunk = 1; chunk < arguments.length; chunk++) {
        int rowCount = Integer.parseInt(arguments[chunk]);
        float[][] rows = new float[rowCount][featureCount];
        boolean[] isLearned = new boolean[rowCount];
        double[] scores = new double[rowCount];
        for (int row = 0; row < rowCount; row++) {
            for (int column = 0; column < featureCount; column++) {
                rows[row][column] = input.readFloat();
            }
            isLearned[row] = input.readFloat() == 1;
        }
        long startTime = clock.getCurrentThreadCpuTime();
        for (int row = 0; row < rowCount; row++) {
            scores[row] = forest.getAnomalyScore(rows[row]);
            if (isLearned[row]) {
                forest.update(rows[row]);
            }
        }
        long nanoseconds = clock.getCurrentThreadCpuTime() - startTime;
        for (double score : scores) {
            output.writeDouble(score);
        }
        output.writeDouble(nanoseconds / 1e3 / rowCount);
    }
    output.flush();
}
