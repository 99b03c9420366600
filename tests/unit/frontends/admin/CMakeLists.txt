subgate_add_test(admin LINK subgate_admin)
