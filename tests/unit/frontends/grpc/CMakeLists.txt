subgate_add_test(grpc LINK subgate_grpc subgate_embedded LABELS grpc)
