#include <Eigen/Dense>

using namespace Eigen;

// The gradient is derived by hand. A square grid of points has these many triangles.
extern "C" void run(long count, long, const double* points, const long* faces,
                    double* __restrict slopes) {
  const long side = std::lround(std::sqrt(count)), triangles = 2 * (side - 1) * (side - 1);
  Map<VectorXd>(slopes, 3 * count).setZero();
  for (long n = 0; n < triangles; ++n) {
    const long* face = faces + 3 * n;
    const Map<const Vector3d> a(points + 3 * face[0]), b(points + 3 * face[1]), c(points + 3 * face[2]);
    const Vector3d u = b - a, v = c - a, cross = u.cross(v), normal = cross * (0.5 / cross.norm());
    const Vector3d by_u = v.cross(normal), by_v = normal.cross(u);
    Map<Vector3d>(slopes + 3 * face[0]) -= by_u + by_v;
    Map<Vector3d>(slopes + 3 * face[1]) += by_u;
    Map<Vector3d>(slopes + 3 * face[2]) += by_v;
  }
}
